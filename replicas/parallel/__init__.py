"""Communication between the ranks of a tensor-parallel model, which all run every step."""
