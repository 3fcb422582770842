"""How weight matrices are stored and multiplied."""
