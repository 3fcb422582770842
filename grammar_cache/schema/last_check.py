"""The last check of a finished value: jsonschema-rs on the caller's original schema, in its own draft.

Every subschema stays where the caller put it. So jsonschema-rs resolves the references and applies the
draft's rules independently, and catches a bug of ours in either. The only edits are the repairs and
interpretations that the manual documents.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import jsonschema_rs

from grammar_cache.errors import join_pointer
from grammar_cache.schema.checks import readings_of
from grammar_cache.schema.document import Document, Subschema
from grammar_cache.schema.evaluator import (
    LONG_LIST,
    Evaluator,
    may_backtrack,
    with_rust_keys,
    with_time_check,
)
from grammar_cache.schema.keywords import ASSERTIONS, UNDECLARED, Draft, draft_of
from grammar_cache.schema.reader import parse_schema
from grammar_cache.schema.repairs import repair_subschema

Keywords = dict[str, Any]

_RUST_DRAFTS = {
    "draft 4": jsonschema_rs.Draft4,
    "draft 6": jsonschema_rs.Draft6,
    "draft 7": jsonschema_rs.Draft7,
    "2019-09": jsonschema_rs.Draft201909,
    "2020-12": jsonschema_rs.Draft202012,
}
_BOUND_OF = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_FOR_EVERY_TYPE = frozenset(
    {"type", "enum", "const", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"$ref", "$dynamicRef", "$recursiveRef"}
)


_ROOT = "http://document/root.json"


@dataclass(frozen=True)
class OriginalSchemaCheck:
    evaluator: Evaluator

    def passes(self, text: str) -> bool:
        return all(self.evaluator.verdict(value) for value in readings_of(text))


def original_schema_check(text: str, document: Document) -> OriginalSchemaCheck | None:
    """None if jsonschema-rs cannot read the schema as we document it. `document` was read from `text`."""
    schema = parse_schema(text)
    draft = draft_of(schema, UNDECLARED) if isinstance(schema, dict) else UNDECLARED
    try:
        if has_unclear_references(schema, "id" if draft.name == "draft 4" else "$id"):
            return None
        meant = _Copier(draft, document).copy(schema, "", draft)
        return OriginalSchemaCheck(Evaluator(meant, _RUST_DRAFTS[draft.name], document.patterns()))
    except (ValueError, jsonschema_rs.ReferencingError):
        return None
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # Rust's, whose class cannot be imported
            return None
        raise


class _Copier:
    """Copies a schema with the documented edits. Raises `ValueError` if jsonschema-rs cannot be given it."""

    def __init__(self, draft: Draft, document: Document) -> None:
        self._draft = draft
        self._document = document
        # A reference can make any object a subschema. An object that our reader never reached is not edited.
        self._schemas = {each.pointer for each in document.subschemas}

    def copy(self, value: Any, pointer: str, draft: Draft) -> Any:
        match value:
            case Subschema():  # a type's name, in place of a schema
                return value.keywords
            case list():
                return [self.copy(each, f"{pointer}/{index}", draft) for index, each in enumerate(value)]
            case dict() if pointer in self._schemas:
                return self._schema(value, pointer, draft_of(value, draft))
            case dict():
                draft = draft_of(value, draft)
                return {
                    key: self.copy(each, join_pointer(pointer, key), draft) for key, each in value.items()
                }
        return value

    def _schema(self, written: Keywords, pointer: str, draft: Draft) -> Keywords:
        if draft is not self._draft:
            raise ValueError("It mixes drafts.")
        repaired, _ = repair_subschema(written, place := Subschema(pointer), draft)
        schema = {
            keyword: self.copy(value, join_pointer(pointer, place.spellings.get(keyword, keyword)), draft)
            if isinstance(value, dict | list | Subschema)
            and keyword not in ("const", "enum", "discriminator")
            else value
            for keyword, value in repaired.items()
            if keyword != "$schema"  # the draft is passed separately
        }
        if pointer in self._document.escaped_references:
            schema["$ref"] = self._document.escaped_references[pointer]
        is_nullable = schema.pop("nullable", False) is True
        if draft.ignores_ref_siblings and "$ref" in schema:
            return _nullable_reference(schema) if is_nullable else schema
        _spell_bounds(schema, draft)
        if keys := self._document.integer_keys.get(pointer):
            # `propertyNames` moves, so that a reference to its integers does not find these strings.
            del schema["propertyNames"]
            schema["allOf"] = [*schema.get("allOf", ()), {"propertyNames": {"enum": keys}}]
        if draft.name == "2020-12" and isinstance(schema.get("items"), list):
            schema["prefixItems"] = schema.pop("items")
            schema |= {"items": schema.pop("additionalItems")} if "additionalItems" in schema else {}
        if draft is UNDECLARED:
            _accept_older_spellings(schema)
        elif not draft.ignores_ref_siblings:
            schema.pop("dependencies", None)  # jsonschema-rs would assert it, though 2019-09 dropped it
        if any(
            len(schema.get(key, ())) > LONG_LIST for key in ("allOf", "patternProperties", "dependencies")
        ):
            raise ValueError("A time check could not be added without moving its subschemas.")
        if patterns := schema.get("patternProperties"):
            if any(map(may_backtrack, patterns)):
                raise ValueError("Matching its keys could not be stopped in time.")
            schema["patternProperties"] = with_rust_keys(patterns)
        return _nullable(with_time_check(schema)) if is_nullable else with_time_check(schema)


def _spell_bounds(schema: Keywords, draft: Draft) -> None:
    """Rewrites an exclusive bound, flag or number, into the form that `draft` has."""
    for exclusive, bound in _BOUND_OF.items():
        value = schema.get(exclusive)
        if draft.name == "draft 4" and type(value) in (int, float):
            schema["allOf"] = [*schema.get("allOf", ()), {bound: schema.pop(exclusive), exclusive: True}]
        elif draft.name != "draft 4" and isinstance(value, bool):
            del schema[exclusive]
            if value and bound in schema:
                schema[exclusive] = schema.pop(bound)


def _accept_older_spellings(schema: Keywords) -> None:
    if "$recursiveRef" in schema:
        raise ValueError("2020-12 would ignore '$recursiveRef'.")
    if isinstance(identifier := schema.get("$id"), str) and identifier.startswith("#"):
        schema.setdefault("$anchor", schema.pop("$id")[1:])
    for name, dependency in schema.pop("dependencies", {}).items():
        modern = "dependentRequired" if isinstance(dependency, list) else "dependentSchemas"
        schema.setdefault(modern, {})[name] = dependency


def _nullable_reference(schema: Keywords) -> Keywords:
    """Allows null beside a `$ref`. Its siblings are dropped, since they would apply once the `$ref` moves."""
    kept = {key: value for key, value in schema.items() if key not in ASSERTIONS | {"$id", "id"}}
    return kept | _or_null({"$ref": schema["$ref"]}, schema)


def _nullable(schema: Keywords) -> Keywords:
    moved = {key: value for key, value in schema.items() if key in _FOR_EVERY_TYPE}
    return {key: value for key, value in schema.items() if key not in moved} | _or_null(moved, schema)


def _or_null(moved: Keywords, schema: Keywords) -> Keywords:
    """Allows null or `moved`. The keyword is an unused one, so that no reference lands on it by chance."""
    for keyword in ("allOf", "anyOf", "oneOf"):
        if keyword not in schema:
            return {keyword: [{"anyOf": [{"type": "null"}, moved]}]}
    raise ValueError("No keyword is free for 'nullable'.")


def has_unclear_references(schema: Any, id_keyword: str) -> bool:
    """Whether validators may resolve the schema's references differently.

    No draft defines two subschemas with one identifier, or a `$recursiveRef` other than "#".
    """
    objects = list(_objects(schema, _ROOT, id_keyword))
    if not any("$ref" in each or "$dynamicRef" in each or "$recursiveRef" in each for each, _ in objects):
        return False
    names = Counter(
        (base, name) for each, base in objects for name in _names(each, id_keyword, each is schema)
    )
    return max(names.values()) > 1 or any(each.get("$recursiveRef", "#") != "#" for each, _ in objects)


def _objects(value: Any, base: str, id_keyword: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Every JSON object in `value`, with its base URI."""
    if isinstance(value, dict):
        if isinstance(identifier := value.get(id_keyword), str):
            base = urljoin(base, identifier.partition("#")[0].lower())
        yield value, base
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(inner, dict | list):
            yield from _objects(inner, base, id_keyword)


def _names(schema: dict[str, Any], id_keyword: str, is_root: bool) -> set[str]:
    """The URI fragments that name `schema` under its base URI."""
    names = [schema.get("$anchor"), schema.get("$dynamicAnchor"), "" if is_root else None]
    if isinstance(identifier := schema.get(id_keyword), str):
        uri, _, fragment = identifier.partition("#")
        # Schema generators put a subschema's own pointer in its id. Such a fragment is no anchor.
        names += ["" if uri else None, None if fragment.startswith("/") else fragment]
    return {name for name in names if isinstance(name, str)}
