"""Lowers any constraint to our grammar."""

from dataclasses import dataclass

from grammar_cache.compiled import Note
from grammar_cache.constraint import Choice, Constraint, GrammarText, Literal, Regex, Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.builder import GrammarBuilder
from grammar_cache.grammar.grammar import Grammar
from grammar_cache.grammar.nodes import NodeId
from grammar_cache.notations.ebnf import is_ebnf, lower_ebnf
from grammar_cache.notations.regex import lower_regex
from grammar_cache.schema.checks import Valid
from grammar_cache.schema.lowering import SchemaLowering
from grammar_cache.speller import token_counter
from grammar_cache.vocabulary import Vocabulary


@dataclass(frozen=True)
class Lowered:
    grammar: Grammar
    notes: tuple[Note, ...]
    whole_answer: Valid | None
    """The caller's schema, if the whole answer is one JSON value."""


def lower(constraint: Constraint, vocabulary: Vocabulary) -> Lowered:
    lowering = _Lowering(GrammarBuilder(vocabulary.alphabet, token_counter(vocabulary)))
    grammar = lowering.builder.build(lowering.node(constraint))
    schemas = list(lowering.schemas.values())
    if grammar is None:
        satisfiable = lowering.builder.satisfiable()
        for schema in schemas:
            if schema.root not in satisfiable:
                raise schema.unsatisfiable()
        raise ConstraintError(
            "The constraint is unsatisfiable: it has no finite sentence that this model's tokens can spell. "
            "Look for a rule that always recurses, or an empty list of choices or characters.",
            "unsatisfiable_constraint",
        )
    notes = tuple(note for schema in schemas for note in schema.notes)
    return Lowered(grammar, notes, schemas[0].whole if isinstance(constraint, Schema) else None)


class _Lowering:
    def __init__(self, builder: GrammarBuilder) -> None:
        self.builder = builder
        self.schemas: dict[Schema, SchemaLowering] = {}

    def node(self, constraint: Constraint) -> NodeId:
        b = self.builder
        match constraint:
            case Schema():
                if constraint not in self.schemas:
                    self.schemas[constraint] = SchemaLowering(b, constraint)
                return self.schemas[constraint].root
            case Regex(pattern):
                return lower_regex(b, pattern)
            case GrammarText(text):
                if not is_ebnf(text):
                    raise ConstraintError(
                        "The grammar does not start with 'name ::= ...'. Lark is not supported yet.",
                        "invalid_grammar",
                    )
                return lower_ebnf(b, text)
            case Literal(text):
                return b.text(text)
            case Choice(options):
                literals = b.one_of(option.text for option in options if isinstance(option, Literal))
                return b.alt(
                    literals, *(self.node(option) for option in options if not isinstance(option, Literal))
                )
