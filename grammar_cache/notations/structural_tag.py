"""Reduces a structural tag to a `Constraint`. This runs in the ingress, so its work is bounded."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from grammar_cache.constraint import (
    Choice,
    Constraint,
    FreeText,
    GrammarText,
    Literal,
    Regex,
    Repeat,
    Schema,
    Sequence,
)
from grammar_cache.notations.ebnf import is_ebnf
from grammar_cache.notations.tag_fields import Fields, tag_error

MAX_FORMATS = 5_000
MAX_FORMAT_DEPTH = 32
MAX_MARKER_LENGTH = 200
MAX_EXCLUDED_LENGTH = 10_000
"""In characters, over all the free texts of one tag."""

_COUNTS = {"optional": (0, 1), "plus": (1, None), "star": (0, None)}
_TOKEN_LEVEL = ("token", "exclude_token", "any_tokens", "token_triggered_tags", "token_dispatch")

_Ends = tuple[str, ...]
"""The strings that close the nearest enclosing tag, which free text must leave to it."""


def read_structural_tag(tag: object) -> Constraint:
    """`tag` is parsed JSON: `{format}`, or the legacy `{structures, triggers}`."""
    return _Reader().read(Fields(tag, ""))


class _Reader:
    def __init__(self) -> None:
        self._formats = self._depth = self._excluded_length = 0
        self._readers: dict[str, Callable[[Fields, _Ends], Constraint]] = {
            "const_string": lambda fields, _: Literal(fields.take("value", str)),
            "json_schema": _json_schema,
            "grammar": _grammar,
            "regex": lambda fields, _: Regex(fields.take("pattern", str)),
            "any_text": self._any_text,
            "sequence": lambda fields, ends: Sequence(self._elements(fields, ends)),
            "or": lambda fields, ends: Choice(self._elements(fields, ends)),
            **dict.fromkeys((*_COUNTS, "repeat"), self._repeat),
            "tag": self._tag,
            "triggered_tags": self._triggered_tags,
            "tags_with_separator": self._tags_with_separator,
            "dispatch": self._dispatch,
        }

    def read(self, fields: Fields) -> Constraint:
        with self._reading(fields):
            fields.only("type", "structural_tag")
            if "format" in fields or not ("structures" in fields or "triggers" in fields):
                return self._format(fields.child("format"), ())
            tags = [self._structure(each) for each in fields.children("structures")]
            return self._triggered(fields, "structures", tags, ())

    @contextmanager
    def _reading(self, fields: Fields) -> Iterator[None]:
        self._formats += 1
        self._depth += 1
        if self._formats > MAX_FORMATS:
            raise tag_error(fields.pointer, f"is past the limit of {MAX_FORMATS:,} formats")
        if self._depth > MAX_FORMAT_DEPTH:
            raise tag_error(fields.pointer, f"nests deeper than the limit of {MAX_FORMAT_DEPTH}")
        yield
        fields.refuse_unread()
        self._depth -= 1

    def _format(self, fields: Fields, ends: _Ends) -> Constraint:
        # Clients leave out the type of a tag, where nothing else may stand.
        kind = fields.take("type", str, "tag") if "begin" in fields else fields.take("type", str)
        if kind in _TOKEN_LEVEL:
            raise fields.error("type", f"is the token-level format '{kind}', which is not supported")
        if kind not in self._readers:
            raise fields.error("type", f"is {kind[:40]!r}; the formats are {', '.join(self._readers)}")
        with self._reading(fields):
            return self._readers[kind](fields, ends)

    def _elements(self, fields: Fields, ends: _Ends) -> tuple[Constraint, ...]:
        return tuple(self._format(each, ends) for each in fields.children("elements"))

    def _repeat(self, fields: Fields, ends: _Ends) -> Constraint:
        content = self._format(fields.child("content"), ends)
        if counts := _COUNTS.get(fields.take("type", str)):
            return Repeat(content, *counts)
        least = fields.count("min")
        return Repeat(content, least, None if fields.take("max", int) == -1 else fields.count("max", least))

    def _any_text(self, fields: Fields, ends: _Ends) -> Constraint:
        fields.only("max_tokens", None)
        most = fields.count("max_chars") if "max_chars" in fields else None
        return self._free_text(fields, ends, most)

    def _free_text(self, fields: Fields, markers: tuple[str, ...], most: int | None = None) -> FreeText:
        excludes = (*markers, *(fields.markers("excludes") if "excludes" in fields else ()))
        if any(len(excluded) > MAX_MARKER_LENGTH for excluded in excludes):
            problem = f"has a trigger, exclude or end longer than the limit of {MAX_MARKER_LENGTH}"
            raise tag_error(fields.pointer, problem)
        self._excluded_length += sum(map(len, excludes))
        if self._excluded_length > MAX_EXCLUDED_LENGTH:
            raise tag_error(
                fields.pointer,
                f"is past the limit of {MAX_EXCLUDED_LENGTH:,} characters of triggers, excludes and ends",
            )
        return FreeText(tuple(dict.fromkeys(excludes)), most)

    def _tag(self, fields: Fields, outer_ends: _Ends) -> Constraint:
        for name in ("begin", "end"):
            if fields.holds(name, dict):
                raise fields.error(name, "is the token-level format 'token', which is not supported")
        begin = Literal(fields.take("begin", str))
        ends = fields.texts("end") if fields.holds("end", list) else (fields.take("end", str),)
        if not ends:
            raise fields.error("end", "is empty")
        closing = (*filter(None, ends), *(outer_ends if "" in ends else ()))
        content = self._format(fields.child("content"), closing)
        return Sequence((begin, content, Choice(tuple(map(Literal, ends)))))

    def _tags(self, fields: Fields, ends: _Ends) -> list[tuple[str, Constraint]]:
        """Each tag, with its `begin`."""
        tags = []
        for each in fields.children("tags"):
            each.only("type", "tag")
            with self._reading(each):
                tag = self._tag(each, ends)
            tags.append((each.take("begin", str), tag))
        return tags

    def _structure(self, fields: Fields) -> tuple[str, Constraint]:
        with self._reading(fields):
            begin, end = fields.take("begin", str), fields.take("end", str)
            return begin, Sequence((Literal(begin), _schema(fields, "schema"), Literal(end)))

    def _triggered_tags(self, fields: Fields, ends: _Ends) -> Constraint:
        return self._triggered(fields, "tags", self._tags(fields, ends), ends)

    def _triggered(
        self, fields: Fields, listed_as: str, tags: list[tuple[str, Constraint]], ends: _Ends
    ) -> Constraint:
        triggers = fields.markers("triggers")
        text = self._free_text(fields, triggers + ends)
        for index, (begin, _) in enumerate(tags):
            if not begin.startswith(triggers):
                pointer = f"{fields.pointer}/{listed_as}/{index}/begin"
                raise tag_error(pointer, "starts with none of the triggers, so it could never be used")
        any_tag = Choice(tuple(tag for _, tag in tags))
        once = fields.take("stop_after_first", bool, False)
        if not fields.take("at_least_one", bool, False):
            return _amid_text(any_tag, text, once)
        return any_tag if once else Sequence((Repeat(any_tag, 1, None, separator=text), text))

    def _tags_with_separator(self, fields: Fields, ends: _Ends) -> Constraint:
        return Repeat(
            Choice(tuple(tag for _, tag in self._tags(fields, ends))),
            int(fields.take("at_least_one", bool, False)),
            1 if fields.take("stop_after_first", bool, False) else None,
            Literal(fields.take("separator", str)),
        )

    def _dispatch(self, fields: Fields, ends: _Ends) -> Constraint:
        triggers, rules = [], []
        for index, rule in enumerate(fields.take("rules", list)):
            pointer = f"{fields.pointer}/rules/{index}"
            match rule:
                case [str(trigger), content] if trigger:
                    triggers.append(trigger)
                    rule_format = self._format(Fields(content, f"{pointer}/1"), ends)
                    rules.append(Sequence((Literal(trigger), rule_format)))
                case _:
                    raise tag_error(pointer, "must be a pair of a non-empty string and a format")
        text = self._free_text(fields, (*triggers, *ends))
        return _amid_text(Choice(tuple(rules)), text, once=not fields.take("loop", bool, True))


def _amid_text(structure: Constraint, text: FreeText, once: bool) -> Constraint:
    introduced = Sequence((text, structure))
    return Choice((introduced, text)) if once else Sequence((Repeat(introduced), text))


def _json_schema(fields: Fields, _: _Ends) -> Constraint:
    fields.only("style", "json")
    fields.only("any_order", False)
    fields.only("max_whitespace_cnt", None)
    fields.only("excludes", [])
    return _schema(fields, "json_schema")


def _schema(fields: Fields, name: str) -> Schema:
    schema: Any = fields.take(name, object)
    if not isinstance(schema, dict | bool | str):
        raise fields.error(name, "must be a JSON Schema, as an object or a string of JSON")
    if not isinstance(schema, str):
        schema = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    return Schema(schema, pointer=f"{fields.pointer}/{name}")


def _grammar(fields: Fields, _: _Ends) -> Constraint:
    text = fields.take("grammar", str)
    apparent = "ebnf" if is_ebnf(text) else "lark"
    if (stated := fields.take("syntax", str, apparent)) != apparent:
        rule = "a grammar is 'ebnf' if it starts with 'name ::=', and otherwise 'lark'"
        raise fields.error("syntax", f"is {stated[:40]!r}, but {rule}")
    return GrammarText(text, pointer=f"{fields.pointer}/grammar")
