"""The compiler's functions, imported when called, so that only the pool's children load xgrammar."""

from functools import partial
from pkgutil import resolve_name
from typing import Any


def _call(name: str, *arguments: Any) -> Any:
    return resolve_name(f"grammar_cache.compile.compiler:{name}")(*arguments)


compile_constraint = partial(_call, "compile_constraint")
judge = partial(_call, "judge")
validate = partial(_call, "validate")
warm_up = partial(_call, "warm_up")
