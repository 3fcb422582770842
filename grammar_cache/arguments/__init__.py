"""Arguments of tool calls that are not JSON: their grammar under a schema, and the way back to JSON."""
