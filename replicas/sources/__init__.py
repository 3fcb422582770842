"""Where the files of models and adapters come from: the Hugging Face hub, or a local path."""
