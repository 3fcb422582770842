"""JSON Schema: from the caller's document, through typed shapes, to a grammar."""
