"""Expands terms into shapes, by intersecting, uniting and negating subschemas.

Every expansion is exact. A keyword that would need too many shapes is deferred to a check, which runs on the
value while the answer is decoded.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from grammar_cache.schema.assertions import allowed_by, lacking, of_types, refused_by, unevaluated
from grammar_cache.schema.checks import meets
from grammar_cache.schema.document import (
    ALWAYS,
    KEY_KEYWORDS,
    NEVER,
    Discriminator,
    Document,
    SchemaId,
    Term,
    term_of,
)
from grammar_cache.schema.emptiness import Prover, StillExpandingError
from grammar_cache.schema.keywords import TYPES
from grammar_cache.schema.shapes import (
    ANYTHING,
    Array,
    Constants,
    Deferred,
    Number,
    Object,
    Shape,
    String,
    Tag,
    intersect,
    product,
    value_term,
    with_deferred,
)
from grammar_cache.schema.validator import Validator
from grammar_cache.schema.x_quote import IN_A_CHECK, WITH_CONSTANTS, refuse_quotes
from grammar_cache.schema.x_quote import KEYWORD as QUOTE

MAX_SHAPES = 32
"""How many shapes an intersection may add before its keyword is deferred to a check."""
MAX_PAIRS = 20_000
MAX_UNNAMED_BRANCHES = 100
"""The parser tracks all branches until a key tells them apart, so a larger union writes that key first."""

Shapes = Sequence[Shape]

_BRANCHING = ("oneOf", "anyOf", "if", "not", "dependentSchemas", "dependentRequired")
_QUOTABLE_BRANCHES = ("oneOf", "anyOf", "then", "else", "dependentSchemas")


class Algebra:
    def __init__(self, document: Document, validator: Validator) -> None:
        self._document = document
        self._validator = validator
        self._expanded: dict[Term, Shapes] = {(): ANYTHING}
        self._expanding: set[int] = set()
        self._prover = Prover(self.shapes)

    def shapes(self, term: Term) -> Shapes:
        """The union of shapes that holds the values of `term`. Empty if no value satisfies the term."""
        if term not in self._expanded:
            shapes = self._expand(term[0]) if len(term) == 1 else self._intersect_parts(ANYTHING, term)
            if not self._has_exact_constants(term):
                shapes = [self._valid_part(shape, term) for shape in shapes]
            self._expanded[term] = _merged(shapes)
        return self._expanded[term]

    def _keywords(self, schema_id: SchemaId) -> dict[str, Any]:
        return self._document.subschemas[schema_id].keywords

    def _valid_part(self, shape: Shape, term: Term) -> Shape:
        if not isinstance(shape, Constants):
            return shape
        return Constants.of(value for value in shape.values.values() if meets(self._validator, term, value))

    def _has_exact_constants(self, term: Term) -> bool:
        """Whether the term's constants need no validation, which is quadratic for a long `enum`."""
        if len(term) > 1 or term[0] < 0:
            return False
        keywords = self._keywords(term[0])
        others = keywords.keys() - {"type"}
        if others == {"oneOf"}:
            return _are_constants(shape for each in keywords["oneOf"] for shape in self.shapes((each,)))
        return others <= {"enum", "const"} or others in ({"$ref"}, {"anyOf"})

    def _expand(self, part: int) -> Shapes:
        if part in self._expanding:
            raise StillExpandingError
        self._expanding.add(part)
        try:
            return self._satisfying(part) if part >= 0 else list(self._violating(~part))
        finally:
            self._expanding.remove(part)

    def _satisfying(self, schema_id: SchemaId) -> Shapes:
        keywords = self._keywords(schema_id)
        shapes: Shapes = of_types(keywords["type"]) if "type" in keywords else ANYTHING
        key_keyword = next((keyword for keyword in keywords if keyword in KEY_KEYWORDS), None)
        # Keywords are applied in the caller's order, because that becomes the order of an object's keys.
        for keyword, value in keywords.items():
            if keyword in ("$ref", "allOf"):
                shapes = self._intersect_parts(shapes, value if keyword == "allOf" else [value])
            elif keyword in ("enum", "const"):
                shapes = product([Constants.of(value if keyword == "enum" else [value])], shapes)
            elif keyword in ("unevaluatedProperties", "unevaluatedItems"):
                shapes = _refined(shapes, unevaluated(self._document, schema_id, keyword))
            elif keyword == QUOTE and keywords[keyword]:
                shapes = _refined(_refined(shapes, String(quoted_by=schema_id)), Number(quoted_by=schema_id))
            elif keyword == key_keyword or keyword not in KEY_KEYWORDS:
                shapes = _refined(shapes, allowed_by(keyword, keywords, schema_id))
        # Branching keywords come last: the narrower the shapes, the more branches can be proven empty.
        for keyword in keywords:
            if keyword in _BRANCHING:
                origin = Deferred(schema_id, keyword)
                branched = self._branched(shapes, keywords, origin)
                if branched is None:
                    branches = self._document.subschemas[schema_id].held(_QUOTABLE_BRANCHES)
                    refuse_quotes(self._document, [part for _, part in branches], IN_A_CHECK)
                shapes = _deferring(shapes, origin) if branched is None else branched
        return shapes

    def _branched(self, shapes: Shapes, keywords: dict[str, Any], origin: Deferred) -> Shapes | None:
        """Applies one branching keyword to `shapes`. None if that would take too many shapes."""
        value = keywords[origin.keyword]
        match origin.keyword:
            case "anyOf":
                options = self._tagged([self.shapes((each,)) for each in value], origin)
                return self._intersection(shapes, _merged(shape for option in options for shape in option))
            case "oneOf":
                return self._exactly_one(shapes, value, origin)
            case "not":
                return self._without(shapes, value, origin)
            case "if":
                return self._conditional(shapes, keywords, origin)
        remaining: Shapes | None = shapes
        for name, needed in value.items():
            then = [Object(dependents=tuple(needed))] if isinstance(needed, list) else self.shapes((needed,))
            either = [*_refined(ANYTHING, lacking(name)), *product([Object(implied=(name,))], then)]
            remaining = remaining and self._intersection(remaining, either)
        return remaining

    def _intersect_parts(self, shapes: Shapes, parts: Iterable[int]) -> Shapes:
        for part in parts:
            both = self._intersection(shapes, self.shapes((part,)))
            if both is None:
                refuse_quotes(self._document, [part] * (part >= 0), IN_A_CHECK)
                keywords = self._document.subschema_of(part).keywords
                both = _deferring(
                    shapes, Deferred(part, next(k for k in (*_BRANCHING, *keywords) if k in keywords))
                )
            shapes = both
        return shapes

    def _intersection(self, left: Shapes, right: Shapes) -> Shapes | None:
        """The intersection, or None if it has far more shapes than its two sides."""
        if len(left) * len(right) > MAX_PAIRS and min(len(left), len(right)) > len(TYPES):
            return None
        self._refuse_quoted_constants(left, right)
        self._refuse_quoted_constants(right, left)
        both = product(left, right)
        if len(both) > max(len(left), len(right)):
            both = self._prover.possible(both)
        return both if len(both) <= MAX_SHAPES + max(len(left), len(right)) else None

    def _refuse_quoted_constants(self, left: Shapes, right: Shapes) -> None:
        """Intersecting with constants keeps only the constants, which would drop an `x-quote` silently."""
        constants = [shape for shape in right if isinstance(shape, Constants)]
        for shape in left if self._document.has_quotes else ():
            if not isinstance(shape, Constants) and product([shape], constants):
                refuse_quotes(self._document, _quoting_parts(shape), WITH_CONSTANTS)

    def _exactly_one(self, shapes: Shapes, branches: list[SchemaId], origin: Deferred) -> Shapes | None:
        """`oneOf`: each branch minus all the others, unless a key already tells them apart."""
        narrowed = [self._intersection(shapes, self.shapes((branch,))) for branch in branches]
        options = [option for option in narrowed if option is not None]
        if len(options) < len(branches):
            return None
        if _are_constants(shape for option in options for shape in option):
            return [_unrepeated(options)]
        options = self._tagged(options, origin)
        chosen: list[Shape] = []
        if self._prover.tag_of(objects := _objects(options)) and not _has_constant_object(options):
            chosen += objects
            options = [[shape for shape in option if not isinstance(shape, Object)] for option in options]
        others = [shape for option in options for shape in option]
        if len(branches) * sum(not isinstance(shape, Constants) for shape in others) > MAX_PAIRS:
            return [*chosen, *_deferring(others, origin)]
        for index, option in enumerate(options):
            alone = option
            for other_branch in branches[:index] + branches[index + 1 :]:
                if all(isinstance(shape, Constants) or origin in shape.deferred for shape in alone):
                    break
                alone = self._without(alone, other_branch, origin)
                if len(alone) > len(option) + MAX_SHAPES // 4:
                    alone = _deferring(option, origin)
            chosen += alone
        return chosen

    def _tagged(self, options: list[Shapes], origin: Deferred) -> list[Shapes]:
        """Tags the objects of each branch with the union's discriminator, declared or inferred."""
        subschema = self._document.subschemas[origin.part]
        union = "oneOf" if "oneOf" in subschema.keywords else "anyOf"
        if (discriminator := subschema.discriminator) and origin.keyword == union:
            origin = origin._replace(keyword="discriminator")
        elif len(options) > MAX_UNNAMED_BRANCHES and (key := self._prover.tag_of(_objects(options))):
            discriminator = Discriminator(key, (ALWAYS,) * len(options))
        else:
            return options
        return [
            [_with_tag(shape, Tag(discriminator.key, term_of(names), origin)) for shape in option]
            for option, names in zip(options, discriminator.names, strict=True)
        ]

    def _conditional(self, shapes: Shapes, keywords: dict[str, Any], origin: Deferred) -> Shapes | None:
        then, otherwise = keywords.get("then", ALWAYS), keywords.get("else", ALWAYS)
        if then == otherwise == ALWAYS:
            return shapes
        met = self._intersection(shapes, _as_conditions(self.shapes((keywords["if"],))))
        if met is None:
            return None
        unmet = self._without(shapes, keywords["if"], origin)
        arms = [
            *self._intersect_parts(self._prover.possible(met), [then]),
            *self._intersect_parts(unmet, [otherwise]),
        ]
        return arms if len(arms) <= MAX_SHAPES + len(shapes) else None

    def _without(self, shapes: Shapes, unwanted: SchemaId, origin: Deferred) -> Shapes:
        """`shapes` minus the values of `unwanted`. Where that is not exact, `origin` is deferred."""
        kept: list[Shape] = []
        for shape in shapes:
            if isinstance(shape, Constants) or not self._prover.possible(
                product([shape], self.shapes((unwanted,)))
            ):
                kept.append(shape)
                continue
            self._refuse_quoted_constants([shape], others := _as_conditions(self.shapes((~unwanted,))))
            pieces = self._prover.possible(product([shape], others))
            is_exact = all(
                isinstance(piece, Constants) or piece.deferred == shape.deferred for piece in pieces
            )
            kept += pieces if is_exact and len(pieces) <= MAX_SHAPES // 4 else [with_deferred(shape, origin)]
        return kept

    def _violating(self, schema_id: SchemaId) -> Iterator[Shape]:
        """The shapes of the values that fail the subschema, which is to fail any one of its keywords."""
        keywords = self._keywords(schema_id)
        for keyword, value in keywords.items():
            match keyword:
                case "$ref" | "allOf":
                    for each in value if keyword == "allOf" else [value]:
                        yield from self.shapes((~each,))
                case "anyOf":
                    yield from self._intersect_parts(ANYTHING, [~each for each in value])
                case "oneOf":
                    yield from _deferring(ANYTHING, Deferred(~schema_id, keyword))
                case "not":
                    yield from self.shapes((value,))
                case "then" | "else":
                    yield from self.shapes((keywords["if"] if keyword == "then" else ~keywords["if"], ~value))
                case "dependentSchemas":
                    for name, each in value.items():
                        yield from product([Object(required=(name,))], self.shapes((~each,)))
                case _:
                    yield from refused_by(keyword, keywords, schema_id)


def _quoting_parts(shape: Shape) -> list[SchemaId]:
    """The subschemas that may hold an `x-quote` for the shape, or for a value inside it."""
    terms: list[Term] = []
    match shape:
        case String(quoted_by=int(schema_id)) | Number(quoted_by=int(schema_id)):
            terms = [(schema_id,)]
        case Array():
            terms = [*shape.prefix, shape.items]
        case Object():
            terms = [term for rule in shape.rules for term in (*rule.named.values(), rule.others)]
    return [part for term in terms for part in term if part >= 0]


def _are_constants(shapes: Iterable[Shape]) -> bool:
    return all(isinstance(shape, Constants) for shape in shapes)


def _objects(options: list[Shapes]) -> list[Object]:
    return [shape for option in options for shape in option if isinstance(shape, Object)]


def _has_constant_object(options: list[Shapes]) -> bool:
    lists = (shape.values.values() for option in options for shape in option if isinstance(shape, Constants))
    return any(isinstance(value, dict) for values in lists for value in values)


def _with_tag(shape: Shape, tag: Tag) -> Shape:
    """An outer union's tag comes before the tags of the unions inside it."""
    if isinstance(shape, Object) and NEVER not in value_term(shape, tag.key):
        return replace(shape, tags=(tag, *shape.tags))
    return shape


def _merged(shapes: Iterable[Shape]) -> Shapes:
    """Simplifies a union: drops repeated shapes, and gathers all constants into one shape."""
    distinct = dict.fromkeys(shapes)
    values = {k: v for shape in distinct if isinstance(shape, Constants) for k, v in shape.values.items()}
    others = [shape for shape in distinct if not isinstance(shape, Constants)]
    return [*others, Constants(values)] if values else others


def _unrepeated(options: list[Shapes]) -> Constants:
    """The constants that only one of `options` has."""
    lists = [shape.values for option in options for shape in _merged(option) if isinstance(shape, Constants)]
    counts = Counter(key for values in lists for key in values)
    return Constants({key: value for values in lists for key, value in values.items() if counts[key] == 1})


def _refined(shapes: Shapes, rule: Shape | None) -> Shapes:
    """Intersects `rule` with the shapes of the same JSON type. Other shapes pass unchanged."""
    refined = (intersect(shape, rule) if rule and type(shape) is type(rule) else shape for shape in shapes)
    return [shape for shape in refined if shape]


def _deferring(shapes: Shapes, origin: Deferred) -> Shapes:
    return [with_deferred(shape, origin) for shape in shapes]


def _as_conditions(shapes: Shapes) -> Shapes:
    """Under `if` or `not`, `required: [a]` only tests for `a`. It does not add `a` to the keys on offer."""
    return [
        replace(
            shape, required=(), dependents=(), implied=shape.mandatory, listed=None, has_rule_for_others=False
        )
        if isinstance(shape, Object)
        else shape
        for shape in shapes
    ]
