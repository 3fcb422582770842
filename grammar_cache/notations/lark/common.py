"""The terminals that `%import common` offers, from the `lark` package's own file."""

from functools import cache
from importlib.resources import files

from lark import Lark


@cache
def common_terminals() -> dict[str, str]:
    """Each one's regex, by name."""
    source = files("lark").joinpath("grammars/common.lark").read_text()
    names = [line.partition(":")[0].strip() for line in source.splitlines() if line[:1].isupper()]
    terminals = Lark(f"{source}\nstart: {' '.join(names)}").terminals
    regexes = {each.name: each.pattern.to_regexp() for each in terminals}
    # Lark's own for these two have a lookbehind and a dot, which we would read otherwise.
    return regexes | {"ESCAPED_STRING": r'"(?:[^"\\\n]|\\[^\n])*"', "C_COMMENT": r"(?s:/\*.*?\*/)"}
