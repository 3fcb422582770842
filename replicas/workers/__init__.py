"""The worker process: all per-sequence CPU work, from row records to verdicts, masks and events.

Unlike vLLM's workers, these never run the model. They do the work of its structured output manager,
detokeniser and draft proposer. `process.py` receives the engine's reports, `worker.py` splits them by
sequence, and `generation.py` advances one sequence.
"""
