"""How far each value of a finished answer can be trusted."""
