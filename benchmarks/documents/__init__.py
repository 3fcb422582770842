"""Documents and tool requests, model-written and model-labelled, with the answers expected of them."""
