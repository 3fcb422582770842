"""Parses the caller's schema into a `Document`, reading each subschema by the rules of its own draft."""

import json
import math
from collections import defaultdict, deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from referencing import Registry
from referencing.exceptions import Unresolvable

from grammar_cache.errors import ConstraintError, join_pointer, schema_error
from grammar_cache.schema.document import (
    ALWAYS,
    NEVER,
    Discriminator,
    Document,
    SchemaId,
    Subschema,
    map_subschemas,
)
from grammar_cache.schema.dynamic_scopes import DynamicScopes, Scope, anchor_of
from grammar_cache.schema.keywords import (
    COUNTS,
    DRAFT_3,
    METADATA,
    UNDECLARED,
    Draft,
    draft_of,
    require_well_formed,
)
from grammar_cache.schema.legacy_keywords import modernise
from grammar_cache.schema.lint import is_legacy, note_misspelt_required, refuse_typos, why_not_asserted
from grammar_cache.schema.normalisation import (
    allow_nulls,
    allow_points,
    bypass_aliases,
    open_empty_objects,
    require_well_founded,
    spell_integer_keys,
)
from grammar_cache.schema.pointers import is_well_formed, with_escapes
from grammar_cache.schema.repairs import repair_subschema
from grammar_cache.schema.values import compact, is_exact_double
from grammar_cache.schema.x_quote import note_quotes

if TYPE_CHECKING:
    from referencing._core import Resolver

MAX_NESTING = 128
MAX_COUNT = 2**53

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# `referencing` does not validate its input, so a malformed schema raises any of these.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
_IN_DECIMAL = (
    "Answers are exact decimal multiples. If you validate them again, read numbers as decimals: "
    "in floating point, 19.99 is no multiple of 0.01."
)


MAX_SCHEMA_BYTES = 2 * 1024 * 1024


def read_schema(text: str, is_signature: bool = False) -> Document:
    """Reads and normalises a schema. `is_signature` says that the schema is a tool's parameters."""
    document = _Reader(parse_schema(text)).read()
    require_well_founded(document)
    note_misspelt_required(document)
    spell_integer_keys(document)
    allow_nulls(document)
    open_empty_objects(document, is_signature)
    allow_points(document)
    bypass_aliases(document)
    note_quotes(document)
    return document


class _Place(NamedTuple):
    pointer: str = ""
    draft: Draft = UNDECLARED
    resource: str = ""
    """The pointer of the nearest schema that has an `$id`."""


class _Reader:
    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._is_legacy = is_legacy(schema)
        self._document = Document([Subschema(""), Subschema("", {"not": ALWAYS})], ALWAYS, [])
        self._ids: dict[tuple[int, Scope], SchemaId] = {}
        self._unread: deque[tuple[Subschema, dict[str, Any], Resolver[Any], Scope]] = deque()
        self._places: dict[int, _Place] = {}
        self._scopes = DynamicScopes()
        self._survey(schema, _Place(), 0)

    def _survey(self, value: Any, place: _Place, depth: int) -> None:
        """Records the pointer, draft and resource of every object, since a reference may lead to any."""
        pointer, draft, resource = place
        if depth > MAX_NESTING:
            message = (
                f"The schema nests deeper than the limit of {MAX_NESTING} at {pointer[:200]}. Use '$ref'."
            )
            raise ConstraintError(message, "constraint_too_large")
        if isinstance(value, dict):
            draft = draft_of(value, draft)
            if isinstance(uri := value.get("$id"), str) and uri.partition("#")[0]:
                resource = pointer
            self._places[id(value)] = _Place(pointer, draft, resource)
            self._scopes.survey(value, resource)
        for step, inner in value.items() if isinstance(value, dict) else enumerate(_as_list(value)):
            if isinstance(inner, dict | list):
                self._survey(inner, _Place(join_pointer(pointer, step), draft, resource), depth + 1)

    def read(self) -> Document:
        draft = self._places.get(id(self._schema), _Place()).draft
        try:
            resource = draft.specification.create_resource(self._schema)
            uri = resource.id() or ""
            registry = Registry[Any]().with_resource(uri, resource)
        except _MALFORMED:
            raise schema_error("", "$id", "is malformed", "Make it a URI") from None
        # Crawl once, or each anchor look-up would. A malformed subschema is reported when it is read.
        with suppress(*_MALFORMED):
            registry = registry.crawl()
        self._document.root = self._identify(self._schema, registry.resolver(uri), Scope())
        while self._unread:
            self._read_one(*self._unread.popleft())
        return self._document

    def _identify(self, schema: Any, resolver: "Resolver[Any]", scope: Scope) -> SchemaId:
        """The id of `schema` in this dynamic scope. A new subschema is queued to be read."""
        if isinstance(schema, bool):
            return ALWAYS if schema else NEVER
        place = self._places[id(schema)]
        scope = self._scopes.entering(scope, place.resource, resolver)
        if (id(schema), scope) not in self._ids:
            subschema = Subschema(place.pointer)
            self._ids[id(schema), scope] = self._document.add(subschema)
            self._unread.append((subschema, schema, resolver, scope))
        return self._ids[id(schema), scope]

    def _enter(self, schema: Any, resolver: "Resolver[Any]", scope: Scope) -> SchemaId:
        if isinstance(schema, dict):
            pointer, draft, _ = self._places[id(schema)]
            try:
                resolver = resolver.in_subresource(draft.specification.create_resource(schema))
            except _MALFORMED:
                raise schema_error(pointer, "$id", "is malformed", "Make it a URI") from None
        return self._identify(schema, resolver, scope)

    def _read_one(
        self, subschema: Subschema, schema: dict[str, Any], resolver: "Resolver[Any]", scope: Scope
    ) -> None:
        pointer, draft, _ = self._places[id(schema)]
        if draft is DRAFT_3:
            raise schema_error(pointer, "$schema", "names draft 3, which is not supported", "Use a later one")
        asserted = self._asserted(subschema, schema, draft)
        if "$ref" in asserted:
            asserted["$ref"] = self._escaped(subschema, asserted["$ref"], resolver)
        self._document.notes += modernise(asserted, subschema, draft)
        subschema.contains_evaluates = draft.contains_evaluates
        subschema.integers_have_no_point = draft.integers_have_no_point

        def enter(held: Any) -> Any:
            if isinstance(held, Subschema):
                return self._document.add(held)
            return held if isinstance(held, str) else self._enter(held, resolver, scope)

        keywords, targets = subschema.keywords, []
        for keyword, value in map_subschemas(asserted, enter).items():
            if keyword in _REFERENCES:
                targets.append(self._resolve(pointer, keyword, value, resolver, scope))
                keywords["$ref"] = targets[0]
            else:
                keywords[keyword] = value
        if targets[1:]:
            keywords["allOf"] = keywords.get("allOf", []) + targets[1:]

    def _asserted(self, subschema: Subschema, written: dict[str, Any], draft: Draft) -> dict[str, Any]:
        """The repaired keywords that are enforced. Other keywords get a note, unless they are metadata."""
        schema, notes = repair_subschema(written, subschema, draft)
        asserted = {}
        for keyword, value in schema.items():
            if keyword in METADATA or keyword == "discriminator":
                continue
            if reason := why_not_asserted(keyword, schema, draft):
                notes.append(subschema.note(keyword, "annotation", reason))
            else:
                require_well_formed(subschema.pointer, keyword, value)
                asserted[keyword] = min(int(value), MAX_COUNT) if keyword in COUNTS else value
        refuse_typos(subschema.pointer, schema, asserted, self._is_legacy)
        if "discriminator" in schema:
            subschema.discriminator = read_discriminator(
                self._document, subschema.pointer, schema["discriminator"], asserted
            )
            if not subschema.discriminator:
                reason = "It asserts nothing unless it names a property, beside 'oneOf' or 'anyOf'."
                notes.append(subschema.note("discriminator", "annotation", reason))
        if not is_exact_double(asserted.get("multipleOf", 1)):
            notes.append(subschema.note("multipleOf", "interpreted", _IN_DECIMAL))
        self._document.notes += notes
        return asserted

    def _escaped(self, subschema: Subschema, reference: str, resolver: "Resolver[Any]") -> str:
        """Adds the escapes that a reference lacks. If it still leads nowhere, `_resolve` refuses it."""
        uri, _, fragment = reference.partition("#")
        if is_well_formed(fragment) and _contents(reference, resolver) is not None:
            return reference
        if not (escaped := with_escapes(fragment, _contents(f"{uri}#", resolver))):
            return reference
        reference = self._document.escaped_references[subschema.pointer] = f"{uri}#{escaped}"
        detail = f"Its key is not escaped, so some validators refuse it. It is read as {reference[:200]!r}."
        self._document.notes.append(subschema.note("$ref", "interpreted", detail))
        return reference

    def _resolve(
        self, pointer: str, keyword: str, reference: str, resolver: "Resolver[Any]", scope: Scope
    ) -> SchemaId:
        try:
            resolved = resolver.lookup(reference)
        except (Unresolvable, *_MALFORMED):
            remedy = "Point it at a part of this schema. Other documents are never fetched: copy them in"
            raise schema_error(pointer, keyword, f"leads nowhere ({reference[:200]!r})", remedy) from None
        target = resolved.contents
        if not isinstance(target, dict | bool):
            raise schema_error(
                pointer, keyword, "leads to something that is no schema", "Correct the reference"
            )
        if keyword != "$ref" and (anchor := reference.partition("#")[2]) == anchor_of(target):
            for binding in scope:
                if binding.name == anchor:
                    return self._identify(binding.target, binding.resolver, scope)
        return self._identify(target, resolved.resolver, scope)


def _contents(reference: str, resolver: "Resolver[Any]") -> Any:
    try:
        return resolver.lookup(reference).contents
    except (Unresolvable, *_MALFORMED):
        return None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def parse_schema(text: str) -> Any:
    """Parses a schema's text, and refuses a number beyond a double, which not every validator can hold."""

    def finite(literal: str) -> float:
        if not math.isfinite(number := float(literal)):
            raise ValueError(f"the number {literal[:20]} is beyond the range of a double")
        return number

    def whole(literal: str) -> int:
        finite(literal)
        return int(literal)

    try:
        schema = json.loads(text, parse_float=finite, parse_constant=finite, parse_int=whole)
        size = len(compact(schema).encode())
    except (ValueError, RecursionError) as error:
        raise ConstraintError(f"The schema is not usable JSON: {error}.", "invalid_schema") from None
    if size > MAX_SCHEMA_BYTES:
        raise ConstraintError(
            f"The schema has {size:,} bytes, and the limit is {MAX_SCHEMA_BYTES:,}.", "constraint_too_large"
        )
    if not isinstance(schema, dict | bool):
        raise ConstraintError("A schema must be a JSON object or a boolean.", "invalid_schema")
    return schema


def read_discriminator(
    document: Document, pointer: str, written: Any, keywords: dict[str, Any]
) -> Discriminator | None:
    """Reads OpenAPI's `discriminator`: the key that tells a union's branches apart, and its value in each.

    `keywords` still hold their subschemas as the caller wrote them.
    """
    branches = keywords.get("oneOf") or keywords.get("anyOf")
    fields = written if isinstance(written, dict) else {"propertyName": written}
    key, mapping = fields.get("propertyName"), fields.get("mapping")
    if not (branches and isinstance(key, str)):
        return None
    names_by_target = defaultdict(list)
    for name, target in mapping.items() if isinstance(mapping, dict) else ():
        if isinstance(target, str):
            names_by_target[target].append(name)

    def names_of(branch: Any) -> SchemaId:
        reference = branch.get("$ref") if isinstance(branch, dict) else None
        if not isinstance(reference, str):
            return ALWAYS
        # A mapping may point at a schema by its bare name.
        own_name = _last_step(reference)
        names = [*names_by_target[reference], *names_by_target[own_name]] or [own_name]
        return document.add(Subschema(join_pointer(pointer, "discriminator"), {"enum": names}))

    return Discriminator(key, tuple(map(names_of, branches)))


def _last_step(reference: str) -> str:
    return unquote(reference).rpartition("/")[2].removeprefix("#").replace("~1", "/").replace("~0", "~")
