"""The subcommands: their flags, and what they print."""
