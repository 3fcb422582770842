"""A model replica's inference engine, without Ray or HTTP. docs/internals/engine.md is the tour."""
