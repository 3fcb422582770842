"""Tools that measure gramserve and its peers. Run each as `python -m benchmarks.<name>`."""
