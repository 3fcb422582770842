"""The compiler pool: worker processes with time and memory limits, behind a cache."""
