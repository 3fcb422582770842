"""Running a model on a GPU. The kernels, and the step that launches them, need Triton to be imported."""
