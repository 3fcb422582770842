"""Values that stand in a request's text: what `x-quote` allows, and how a source is recognised."""
