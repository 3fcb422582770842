"""The grammar of arrays and objects, given the grammar of what they hold."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from grammar_cache.constraint import KeyOrder
from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import Approximated, Checked, Member, Members, NodeId
from grammar_cache.schema.checks import Distinct
from grammar_cache.schema.json_syntax import JsonSyntax


class Field(NamedTuple):
    key: str
    value: NodeId
    required: bool
    conditional: bool = False
    """Whether only a condition, such as `dependentRequired`, requires the key. Then it has no fixed place."""


class OtherFields(NamedTuple):
    """One class of undeclared keys, with the grammar of their values."""

    key: NodeId
    example_key: str
    value: NodeId


class Contents(NamedTuple):
    """The members that an object may have."""

    fields: list[Field]
    others: tuple[OtherFields, ...] = ()
    declared: frozenset[str] = frozenset()
    """The names that an undeclared key may not have."""
    least: int = 0
    most: int | None = None
    leading: int = 0
    """How many of the fields are discriminators, which come first."""

    @property
    def may_be_empty(self) -> bool:
        return not self.least and not any(field.required for field in self.fields)

    def without_first(self) -> "Contents":
        least, most = max(self.least - 1, 0), None if self.most is None else self.most - 1
        return self._replace(fields=self.fields[1:], least=least, most=most, leading=self.leading - 1)


@dataclass
class Containers:
    builder: GrammarBuilder
    syntax: JsonSyntax
    key_order: KeyOrder

    def constants(self, values: list[Any]) -> NodeId:
        b, options = self.builder, []
        for value in values:
            if isinstance(value, dict):
                fields = [Field(key, self.constants([each]), True) for key, each in value.items()]
                options.append(self.object(Contents(fields)))
            elif isinstance(value, list):
                items = [self.constants([each]) for each in value]
                entries = [part for item in items for part in (self.syntax.comma, item)][1:]
                options.append(self.syntax.enclosed("[]", b.seq(*entries) if value else NOTHING, not value))
        scalars = [value for value in values if not isinstance(value, dict | list)]
        return b.alt(self.syntax.one_of(scalars), *options)

    def array(self, prefix: list[NodeId], rest: NodeId, least: int, most: int | None, unique: bool) -> NodeId:
        b = self.builder

        def entry(item: NodeId, separator: NodeId) -> NodeId:
            # The check starts at the comma, since the comma is where a new item is promised.
            body = b.seq(separator, item)
            return b.wrap(Checked(body, Distinct(self.syntax.to_json), None)) if unique else body

        heads = (prefix or [rest])[:most]
        done = len(heads)
        tail = b.repeat(
            entry(rest, self.syntax.comma), max(least - done, 0), None if most is None else most - done
        )
        for index in reversed(range(1, done)):
            tail = b.alt(
                EMPTY if index >= least else NOTHING, b.seq(entry(heads[index], self.syntax.comma), tail)
            )
        contents = b.seq(entry(heads[0], EMPTY), tail) if heads else NOTHING
        return self.syntax.enclosed("[]", contents, may_be_empty=not least)

    def object(self, contents: Contents) -> NodeId:
        return self.syntax.enclosed("{}", self._members(contents), contents.may_be_empty)

    def union(self, key: str, branches: list[tuple[list[Any], Contents]]) -> NodeId:
        """A discriminated union, with each branch's values for `key`. The common prefix is parsed once."""
        b, syntax = self.builder, self.syntax
        rest_by_tag: dict[str, NodeId] = {}
        for tags, contents in branches:
            rest = self._after_first(contents)
            for tag in syntax.scalars(tags):
                rest_by_tag[tag] = b.alt(rest_by_tag.get(tag, NOTHING), rest)
        members = b.seq(syntax.text(syntax.key(key)), syntax.colon, b.prefix_tree(rest_by_tag, syntax.text))
        return syntax.enclosed("{}", members, may_be_empty=False)

    def _members(self, contents: Contents) -> NodeId:
        b, (fields, others, names, least, most, leading) = self.builder, contents
        if leading:
            return b.seq(self._member(fields[0]).whole, self._after_first(contents))

        is_new = Distinct(self.syntax.key_to_json, names)

        def other(separator: NodeId, written: str) -> NodeId:
            options = []
            for key, example, value in others:
                # The check starts at the comma, since the comma is where a new key is promised.
                new_key = b.wrap(Checked(b.seq(separator, key), is_new, written + example))
                options.append(b.seq(new_key, self.syntax.colon, value))
            return b.alt(*options)

        declared, comma = tuple(map(self._member, fields)), self.syntax.comma
        undeclared = other(EMPTY, ""), other(comma, self.syntax.shortest_comma)
        exact = Members(declared, undeclared, comma, self.key_order == "schema", max(least, 1), most)
        masked = self._for_masks(declared, undeclared[0])
        return NOTHING if masked == NOTHING else b.wrap(Approximated(b.members(exact), masked))

    def _member(self, field: Field) -> Member:
        b, key = self.builder, self.syntax.key(field.key)
        value = b.seq(self.syntax.colon, field.value)
        keeps_place = {"any": False, "required": not field.conditional, "schema": True}[self.key_order]
        whole = b.seq(self.syntax.text(key), value)
        return Member(key, value, whole, field.required, field.required and keeps_place, field.key)

    def _after_first(self, contents: Contents) -> NodeId:
        if contents.most == 0:
            return NOTHING
        b, rest = self.builder, contents.without_first()
        return b.alt(EMPTY if rest.may_be_empty else NOTHING, b.seq(self.syntax.comma, self._members(rest)))

    def _for_masks(self, declared: tuple[Member, ...], other: NodeId) -> NodeId:
        """A looser grammar for bitmasks: the ordered members, with any others between them, even repeated."""
        b, comma = self.builder, self.syntax.comma
        placed = [member.whole for member in declared if member.ordered]
        free = {member.key: member.value for member in declared if not member.ordered}
        loose = b.alt(b.prefix_tree(free, self.syntax.text) if free else NOTHING, other)
        more = b.repeat(b.seq(comma, loose))
        if not placed:
            return b.seq(loose, more)
        parts = [part for whole in placed for part in (comma, whole, more)]
        return b.seq(b.repeat(b.seq(loose, comma)), *parts[1:])
