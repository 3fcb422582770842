"""The back ends, CPU and CUDA: their interface, their kernels, and the choice between them."""
