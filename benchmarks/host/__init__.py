"""What the host spends on each token, with a stand-in for the GPU."""
