"""The engine that runs a model, and each model's dialect."""
