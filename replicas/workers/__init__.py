"""A worker's process: all the work for one sequence, from its row records to its masks and its events."""
