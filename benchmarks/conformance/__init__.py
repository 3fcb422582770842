"""How much of JSON Schema is enforced, and how fast, beside xgrammar's converter and llguidance."""
