"""The terminals that `%import` offers."""

from functools import cache
from importlib.resources import files

from lark.load_grammar import load_grammar

LIBRARIES = ("common", "unicode", "python", "lark")


@cache
def library_terminals(library: str) -> dict[str, str]:
    """The regex of each terminal that `%import` offers, by name, from the `lark` package's own files."""
    source = files("lark").joinpath(f"grammars/{library}.lark").read_text()
    grammar, _ = load_grammar(source, library, [], False)  # type: ignore[no-untyped-call]
    written = {name for name, _ in grammar.term_defs}
    terminals, _, _ = grammar.compile([], written)
    return {str(each.name): each.pattern.to_regexp() for each in terminals if each.name in written}
