"""The grammar of arrays and objects, given the grammar of what they hold."""

from dataclasses import dataclass
from typing import NamedTuple

from grammar_cache.grammar.builder import EMPTY, NOTHING, GrammarBuilder
from grammar_cache.grammar.nodes import Checked, NodeId
from grammar_cache.schema.checks import Distinct
from grammar_cache.schema.json_syntax import JsonSyntax


class Field(NamedTuple):
    key: str
    value: NodeId
    required: bool


class OtherFields(NamedTuple):
    key: NodeId
    example_key: str
    value: NodeId


@dataclass
class Containers:
    builder: GrammarBuilder
    syntax: JsonSyntax

    def array(self, prefix: list[NodeId], rest: NodeId, least: int, most: int | None, unique: bool) -> NodeId:
        b = self.builder

        def entry(item: NodeId, separator: NodeId) -> NodeId:
            # The check starts at the comma, since the comma is where a new item is promised.
            body = b.seq(separator, item)
            return b.wrap(Checked(body, Distinct(), None)) if unique else body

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

    def object(
        self,
        fields: list[Field],
        others: list[OtherFields],
        declared: frozenset[str],
        least: int,
        most: int | None,
    ) -> NodeId:
        """Declared keys come in their order, and other keys after them."""
        b, syntax = self.builder, self.syntax

        def other(separator: NodeId, written: str) -> NodeId:
            options = []
            for key, example, value in others:
                new_key = b.wrap(Checked(b.seq(separator, key), Distinct(declared), written + example))
                options.append(b.seq(new_key, syntax.colon, value))
            return b.alt(*options)

        def tail(count: int) -> NodeId:
            return b.repeat(
                other(syntax.comma, ","), max(least - count, 0), None if most is None else most - count
            )

        # Both tables go by how many keys are written so far. Counting stops where it no longer matters.
        top = max(1, min(len(fields), least if most is None else most))
        next_key = [NOTHING] * (top + 1)
        ending = [tail(count) for count in range(top + 1)]
        may_skip_all = True
        # Made in the schema's order, since drafts take the earliest key to be the likeliest.
        members = [(b.seq(b.text(syntax.written(f.key)), syntax.colon, f.value), f.required) for f in fields]
        for member, required in reversed(members):
            after = [
                b.alt(ending[count] if may_skip_all else NOTHING, b.seq(syntax.comma, next_key[count]))
                for count in range(top + 1)
            ]
            next_key = [
                b.alt(
                    NOTHING if count == most else b.seq(member, after[min(count + 1, top)]),
                    NOTHING if required else next_key[count],
                )
                for count in range(top + 1)
            ]
            may_skip_all = may_skip_all and not required
        only_others = b.seq(other(EMPTY, ""), ending[1]) if may_skip_all else NOTHING
        contents = b.alt(next_key[0], only_others) if most != 0 else NOTHING
        return syntax.enclosed("{}", contents, may_be_empty=may_skip_all and not least)
