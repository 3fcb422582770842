"""The guide, which steers an answer through its constraint token by token, in the model replica.

Start at `guide.py`. The terms that these modules share:

- A *check* validates a whole value when it closes, for a keyword that the grammar cannot enforce.
- An *ending* is the shortest known text that completes the answer (`budget.py`).
- A token is *settled* once no open check can take it back. It is *certain* once nothing can, not even the
  look-ahead, rounding or loop cutting. Only certain tokens are streamed (`state.py`).
- An *intervention* marks an answer whose text the guide changed, to fit `max_tokens` or to pass a check.
"""
