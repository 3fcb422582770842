"""From a constraint to our grammar and xgrammar's token masks."""
