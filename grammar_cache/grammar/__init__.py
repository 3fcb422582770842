"""The one grammar type that every constraint is lowered to."""
