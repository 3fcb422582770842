"""Validates values against any part of a document, with jsonschema-rs."""

import json
from typing import Any

import jsonschema_rs

from grammar_cache.errors import ConstraintError
from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.syntax import END, START, Backreference, Concat, Either, Group, Look, Loop, Pattern
from grammar_cache.schema.document import HOLDS_LIST, HOLDS_MAP, HOLDS_ONE, Document, SchemaId

MAX_BACKTRACKING_STEPS = 100_000


class Validator:
    def __init__(self, document: Document) -> None:
        definitions = {
            str(number): _exported(each.keywords) for number, each in enumerate(document.subschemas)
        }
        # Each subschema is also a property of the whole, so that one compiled validator serves them all.
        properties = {name: _reference(name) for name in definitions}
        self.__setstate__(json.dumps({"$defs": definitions, "properties": properties}))

    def accepts(self, schema_id: SchemaId, value: Any) -> bool:
        return self._compiled.is_valid({str(schema_id): value})

    def __getstate__(self) -> str:
        return self._schema

    def __setstate__(self, schema: str) -> None:
        self._schema = schema
        patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKING_STEPS, syntax="engine")
        try:
            self._compiled = jsonschema_rs.Draft202012Validator(
                json.loads(schema), validate_formats=True, pattern_options=patterns
            )
        except ValueError as error:
            raise ConstraintError(
                f"The schema cannot be used: {str(error)[:200]}", "unsupported_schema"
            ) from None


def _reference(schema_id: SchemaId | str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{schema_id}"}


def _exported(keywords: dict[str, Any]) -> dict[str, Any] | bool:
    if keywords.get("type") == []:
        return False
    exported = {}
    for keyword, value in keywords.items():
        if keyword == "$ref":
            value = _reference(value)["$ref"]
        elif keyword in HOLDS_ONE:
            value = _reference(value)
        elif keyword in HOLDS_LIST:
            value = [_reference(each) for each in value]
        elif keyword == "patternProperties":
            # The empty groups keep apart two patterns that are spelled out alike.
            numbered = enumerate(value.items())
            value = {
                _for_engine(read_pattern(key)) + "(?:)" * n: _reference(each) for n, (key, each) in numbered
            }
        elif keyword in HOLDS_MAP:
            value = {name: _reference(each) for name, each in value.items()}
        elif keyword == "pattern":
            value = _for_engine(read_pattern(value))
        elif keyword == "required":
            value = list(dict.fromkeys(value))
        elif keyword == "dependentRequired":
            value = {name: list(dict.fromkeys(names)) for name, names in value.items()}
        exported[keyword] = value
    return exported


def _for_engine(pattern: Pattern) -> str:
    """Spells a pattern out in Rust's syntax, where `\\d`, `.` and the like have other meanings."""
    match pattern:
        case CharSet():
            spans = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in pattern.ranges())
            return f"[{spans}]" if spans else r"[^\x{0}-\x{10ffff}]"
        case Concat(parts):
            return "".join(map(_for_engine, parts))
        case Either(options):
            return f"(?:{'|'.join(map(_for_engine, options))})"
        case Loop(body, least, most):
            return f"(?:{_for_engine(body)}){{{least},{'' if most is None else most}}}"
        case Group(body):
            return f"({_for_engine(body)})"
        case Backreference(group):
            return f"(?:\\{group})"
        case Look() if pattern in (START, END):
            return "^" if pattern == START else "$"
        case Look(body, ahead, negated):
            return f"(?{'' if ahead else '<'}{'!' if negated else '='}{_for_engine(body)})"
