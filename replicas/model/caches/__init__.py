"""What a model keeps of the tokens that it has been fed."""
