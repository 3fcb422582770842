"""The worker process: all per-sequence CPU work, from row records to verdicts, masks and events."""
