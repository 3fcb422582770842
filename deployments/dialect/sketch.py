"""Writes a JSON Schema as a short typed sketch of its answer, with its descriptions as comments.

A small model that is shown a raw schema copies its keywords into the answer. A sketch is only a hint, and is
made before the schema is compiled, so it skips whatever is unknown or malformed.
"""

import json
from itertools import chain
from typing import Any

from grammar_cache.schema.pointers import target_of
from grammar_cache.schema.repairs import repaired_keywords

MAX_PARTS = 400
MAX_CHOICES = 100
"""Past either limit no parts or choices are shown, since a model that sees only some keeps to those."""
MAX_DEPTH = 12

_FORMATS = {"date": "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ", "time": "hh:mm:ssZ"}
_ANY = "any"


def sketch(schema: Any) -> str:
    """The sketch, or "" if the schema is too large or says nothing that a model needs."""
    sketcher = _Sketcher(schema)
    root = sketcher.merged(schema)
    form, comment = sketcher.form(root, ""), _comment(root)
    if sketcher.parts_left < 0 or (form in (_ANY, "object") and not comment):
        return ""
    return f"// {comment}\n{form}" if comment else form


class _Sketcher:
    def __init__(self, root: Any) -> None:
        self._root = root
        self.parts_left = MAX_PARTS
        self._open: list[int] = []
        self._repaired: dict[int, tuple[Any, dict[str, Any]]] = {}
        """Each subschema and its repaired form, by id, so that recursion comes back to the same objects."""

    def merged(self, schema: Any, depth: int = 0) -> dict[str, Any]:
        """The schema's keywords, merged with those of its `$ref` and `allOf`."""
        self.parts_left -= depth > 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or self.parts_left < 0:
            return {}
        if id(schema) not in self._repaired:
            self._repaired[id(schema)] = schema, repaired_keywords(schema)
        _, schema = self._repaired[id(schema)]
        parts = [target_of(schema.get("$ref"), self._root), *_list(schema.get("allOf"))]
        keywords: dict[str, Any] = {}
        for part in [*(self.merged(part, depth + 1) for part in parts if part), schema]:
            keywords |= part | {
                "properties": _map(keywords.get("properties")) | _map(part.get("properties")),
                "required": _list(keywords.get("required")) + _list(part.get("required")),
            }
        return keywords

    def form(self, keywords: dict[str, Any], indent: str) -> str:
        self.parts_left -= 1
        # Detect recursion by identity: a recursive schema comes back to the same subschema objects.
        inner = [keywords.get(name) for name in ("oneOf", "anyOf", "items")]
        properties = reversed(_map(keywords.get("properties")).values())
        mark = next((id(each) for each in chain(inner, properties) if each), 0)
        if self.parts_left < 0 or len(self._open) > MAX_DEPTH or (mark and mark in self._open):
            return "..."
        self._open.append(mark)
        options = self._options(keywords, indent) + ["null"] * (keywords.get("nullable") is True)
        self._open.pop()
        return " | ".join(dict.fromkeys(options)) or _ANY

    def _options(self, keywords: dict[str, Any], indent: str) -> list[str]:
        if values := [keywords["const"]] if "const" in keywords else _list(keywords.get("enum")):
            if len(values) > MAX_CHOICES:
                return ["string" if isinstance(values[0], str) else _ANY]
            return list(map(_json, values))
        branches = (_list(keywords.get("oneOf")) or _list(keywords.get("anyOf")))[:MAX_PARTS]
        # Skip branches without `properties` of their own: they only say which keys go together.
        if branches and (not keywords["properties"] or self.merged(branches[0]).get("properties")):
            return [self._branch(self._within_union(keywords, branch), indent) for branch in branches]
        if keywords.get("properties"):
            return [self._object(keywords, indent), *["null"] * ("null" in _list(keywords.get("type")))]
        types = _list(keywords.get("type")) or [
            keywords.get("type", "array" if "items" in keywords else None)
        ]
        return [self._typed(name, keywords, indent) for name in types if isinstance(name, str)]

    def _within_union(self, union: dict[str, Any], branch: Any) -> dict[str, Any]:
        """A branch with the union's shared keys added, and the discriminator first, as the grammar orders
        them.
        """
        merged = self.merged(branch)
        if not merged.get("properties"):
            return merged
        properties, required = (
            union["properties"] | merged["properties"],
            union["required"] + merged["required"],
        )
        discriminator = _map(union.get("discriminator"))
        if isinstance(key := discriminator.get("propertyName"), str):
            tag, reference = self.merged(properties.pop(key, {})), branch.get("$ref")
            if isinstance(reference, str) and "enum" not in tag:
                names = [name for name, to in _map(discriminator.get("mapping")).items() if to == reference]
                tag["enum"] = names or [reference.rpartition("/")[2]]
            properties, required = {key: tag} | properties, [key, *required]
        return merged | {"properties": properties, "required": required}

    def _branch(self, keywords: dict[str, Any], indent: str) -> str:
        form, comment = self.form(keywords, indent), _comment(keywords)
        return f"{form} /* {comment} */" if comment and form != "..." else form

    def _typed(self, name: str, keywords: dict[str, Any], indent: str) -> str:
        if name == "array":
            items = _list(keywords.get("prefixItems")) or _list(keywords.get("items"))
            if items:
                return f"[{', '.join(self._branch(self.merged(item), indent) for item in items[:MAX_PARTS])}]"
            return f"[{self._branch(self.merged(keywords.get('items')), indent)}, ...]"
        if name == "object" and isinstance(values := keywords.get("additionalProperties"), dict):
            return f"{{string: {self._branch(self.merged(values), indent)}, ...}}"
        if name == "string" and isinstance(format_name := keywords.get("format"), str):
            return f"string ({_FORMATS.get(format_name, format_name)})"
        return name

    def _object(self, keywords: dict[str, Any], indent: str) -> str:
        lines, inner = [], indent + "  "
        required = {key for key in keywords["required"] if isinstance(key, str)}
        for key, schema in keywords["properties"].items():
            if self.parts_left < 0:
                break
            merged = self.merged(schema)
            form = self.form(merged, inner)
            is_optional = key not in required and not form.endswith("null")
            comment = ". ".join(filter(None, ("Optional" * is_optional, _comment(merged))))
            lines.append(f"{inner}{_json(key)}: {form},{f' // {comment}' if comment else ''}")
        return "\n".join(["{", *lines, indent + "}"])


def _comment(keywords: dict[str, Any]) -> str:
    description = keywords.get("description")
    return " ".join(description.split()) if isinstance(description, str) else ""


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _map(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
