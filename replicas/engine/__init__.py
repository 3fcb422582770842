"""The engine's process: the scheduler, the pages, the model and the sampler."""
