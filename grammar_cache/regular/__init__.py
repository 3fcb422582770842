"""Regular languages: character sets, ECMAScript patterns and finite automata."""
