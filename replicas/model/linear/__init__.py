"""Linear layers: the quantised format, and the choice of layer for each matrix."""
