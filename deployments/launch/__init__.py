"""What the `gramserve` command adds to Ray's: a check of the config file, and a watch on what it started."""
