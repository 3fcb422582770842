"""Tool-call arguments in notations other than JSON: their grammar, and their conversion to JSON."""
