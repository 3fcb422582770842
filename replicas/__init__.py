"""A model replica's inference engine, without Ray or HTTP. docs/internals/engine.md is the tour.

A replica has three kinds of process, which exchange the messages of `ipc/messages.py`. A token passes them in
this order:

1. The engine (`engine/core.py`) runs the model, masks the logits and samples. It sends each worker a short
   record of each row of logits (`ipc/records.py`).
2. A worker (`workers/generation.py`) has the guide accept, replace or rewind the token. It sends the engine
   the sequence's new tokens and next masks, and the supervisor the text that is final (`output/answer.py`).
3. The supervisor (`supervisor/engine.py`) yields that text as events to `deployments/model/deployment.py`.
"""
