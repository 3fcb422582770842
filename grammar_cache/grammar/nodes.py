"""The nodes of a grammar. Nodes refer to each other by id, so a grammar is flat however deeply it nests."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple, Protocol

from grammar_cache.regular.charset import CharSet
from grammar_cache.regular.dfa import Dfa

NodeId = int


@dataclass(frozen=True, slots=True)
class Chars:
    members: CharSet


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Texts:
    """Any one of very many non-empty texts, sorted so that the parser can bisect them."""

    texts: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Seq:
    items: tuple[NodeId, ...]


@dataclass(frozen=True, slots=True)
class Alt:
    options: tuple[NodeId, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    item: NodeId
    min: int
    max: int | None
    max_per_scope: int | None = None
    """A second limit, multiplied by the number of enclosing `Scope`s, so that an indent grows with depth."""


@dataclass(frozen=True, slots=True)
class Machine:
    """A finite automaton that starts in state 0 and takes between `min` and `max` edges.

    Each edge is a node that spells one character, and the state that it leads to.
    """

    edges: tuple[tuple[tuple[NodeId, int], ...], ...]
    accepting: frozenset[int]
    min: int
    max: int | None
    exact_masks: bool = False
    """Whether the mask grammar keeps the wordy states apart.

    Merged, they would mask no token of free text.
    """


class Member(NamedTuple):
    key: str
    """Includes the quotes or other terminator, so no key is a prefix of another."""
    value: NodeId
    """All that follows the key, up to the end of the member."""
    whole: NodeId
    """The key and the value together."""
    required: bool
    ordered: bool
    """Whether this is one of the required members that keep their order among themselves."""
    name: str
    """The key as the schema has it."""


@dataclass(frozen=True, slots=True)
class Members:
    """From `min` to `max` members of an object, and at least one. No member comes twice.

    As plain rules, keys in any order would take a rule for each subset of them. See `members.py`.
    """

    declared: tuple[Member, ...]
    others: tuple[NodeId, ...]
    """Empty if undeclared members are barred. Otherwise one such member, without and with a leading comma."""
    comma: NodeId
    all_in_order: bool
    """Whether optional members keep the order too, with undeclared ones last."""
    min: int
    max: int | None


class Check(Protocol):
    """A test on a finished piece of text, for what no grammar of fair size can hold."""

    def passes(self, text: str) -> bool: ...

    def identity(self, text: str) -> object | None:
        """A key that must be unique within one `Scope`, or None if texts may repeat."""


class LastCheck(Protocol):
    """Validates a finished answer's value against its schema. It masks nothing, and only a bug fails it."""

    def passes(self, text: str) -> bool: ...


@dataclass(frozen=True, slots=True)
class Wrapper:
    """A node with the same sentences as `body`.

    Each subclass tells the parser or the masks something more.
    """

    body: NodeId


@dataclass(frozen=True, slots=True)
class Checked(Wrapper):
    check: Check
    witness: str | None
    """A sentence of `body` that passes the check, for endings to use. None if the shortest one passes."""


@dataclass(frozen=True, slots=True)
class Scope(Wrapper):
    """An object or array. The checked texts within one scope, such as an object's keys, must differ."""


@dataclass(frozen=True, slots=True)
class Relaxed(Wrapper):
    """A part that masks treat as any run of `characters`: for 0 to 300, any digits. The parser is exact."""

    characters: CharSet


@dataclass(frozen=True, slots=True)
class Numeral(Relaxed):
    """A JSON number, with the caller's own step and bounds, so that the guide can round a barred one."""

    step: Fraction | None
    low: tuple[Fraction, bool] | None
    high: tuple[Fraction, bool] | None
    """Each bound, and whether it is exclusive."""
    is_quote: bool = False
    """Whether `body` has only the numbers of a request's text."""


@dataclass(frozen=True, slots=True)
class Narrowed(Wrapper):
    """A string that lacks some texts which its format allows. The regex `beyond` matches their starts."""

    beyond: str


@dataclass(frozen=True, slots=True)
class Approximated(Wrapper):
    """A part that masks treat as `approximation`, which has all its sentences and is quicker for xgrammar."""

    approximation: NodeId


@dataclass(frozen=True, slots=True)
class Marked(Wrapper):
    """Once `body` is complete, the parser records a `Mark` and drops every other parse of the text."""

    label: str | None


@dataclass(frozen=True, slots=True)
class Announced(Wrapper):
    """At `body`'s first character, the parser records a `Mark`. No other parse may be alive by then."""

    label: str


@dataclass(frozen=True, slots=True)
class Quoted(Wrapper):
    """The inside of a non-JSON string, with the `closer` that the guide needs to leave it."""

    closer: str


@dataclass(frozen=True, slots=True)
class Embedded(Wrapper):
    """A JSON value amid other text. The parser records its span, and keeps every other parse alive."""

    check: LastCheck


@dataclass(frozen=True, slots=True)
class Quote(Wrapper):
    """The inside of a string that must be copied from the request. A replica puts `Excerpts` in its place."""

    dfa: Dfa
    min: int
    max: int | None
    escapes: tuple[tuple[str, str], ...]
    """The characters that are escaped, each with its escape."""
    pointer: str


@dataclass(frozen=True, slots=True)
class QuotedReading(Wrapper):
    """A number, or the inside of a date's string, that the request must give in some form."""

    kind: Literal["number", "date"]
    pointer: str


class TextTree(Protocol):
    """A trie of non-empty texts, read a character at a time from progress 0."""

    def steps(self, progress: int) -> list[tuple[str, int]]: ...

    def may_end(self, progress: int) -> bool: ...

    def likely_rest(self, progress: int) -> str: ...

    def shortest_rest(self, progress: int) -> str: ...


@dataclass(frozen=True, slots=True)
class Excerpts:
    tree: TextTree


Node = Chars | Text | Texts | Excerpts | Seq | Alt | Repeat | Machine | Members | Wrapper


def children(node: Node) -> tuple[NodeId, ...]:
    match node:
        case Seq(items):
            return items
        case Alt(options):
            return options
        case Approximated(body, approximation):
            return body, approximation
        case Repeat(child) | Wrapper(child):
            return (child,)
        case Machine(edges):
            return tuple({label: None for outgoing in edges for label, _ in outgoing})
        case Members():
            return (node.comma, *node.others, *(member.whole for member in node.declared))
    return ()
