"""The batch job: reads rows, asks a model about each, and journals the answers so that it can resume."""
