"""The compiler: from a constraint to our grammar and xgrammar's token masks."""
