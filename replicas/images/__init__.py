"""Images: their files, transformers' processor, and the vision tower."""
