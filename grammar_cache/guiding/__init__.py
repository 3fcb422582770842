"""The guide, which steers an answer through its constraint token by token, in the model replica."""
