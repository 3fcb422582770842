"""From a file to its pages, each with its text and the place of each word."""
