"""Token masks are made in a child process, so that a slow one can be left behind, and stopped."""
