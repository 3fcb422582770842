"""The devices that run a model."""
