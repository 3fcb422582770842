"""Compiles a constraint for one vocabulary. This may hang or crash, so it runs in the pool's children."""

import pickle

from grammar_cache.compile.lowering import lower
from grammar_cache.compile.masks import Masks
from grammar_cache.compile.vetting import vet
from grammar_cache.compiled import CompiledConstraint, Verdict
from grammar_cache.constraint import Constraint, Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.mask_grammar import mask_grammar
from grammar_cache.grammar.parser import Parser
from grammar_cache.guiding.budget import min_budget_of
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.walk import at_random, walk
from grammar_cache.notations.tool_calls import respelled
from grammar_cache.tokens.vocabulary import Vocabulary


def compile_constraint(constraint: Constraint, vocabulary: Vocabulary) -> CompiledConstraint:
    try:
        lowered = lower(constraint, vocabulary)
    except RecursionError:
        raise ConstraintError(
            "The constraint nests too deeply. Flatten it.", "constraint_too_complex"
        ) from None
    masks = Masks(mask_grammar(lowered.grammar), vocabulary)
    loaded = LoadedConstraint(lowered, masks, vocabulary)
    vet(loaded)
    verdict = Verdict(lowered.notes, min_budget_of(loaded))
    return CompiledConstraint(verdict, masks.ebnf, pickle.dumps(lowered))


def warm_up(vocabulary: Vocabulary) -> None:
    """Builds the vocabulary's tables and the masks that most schemas share."""
    compiled = compile_constraint(Schema('{"additionalProperties": true}'), vocabulary)
    walk(Guide(LoadedConstraint.unpack(compiled, vocabulary)), vocabulary, at_random(vocabulary, seed=0), 6)


def judge(compiled: CompiledConstraint, samples: list[str], vocabulary: Vocabulary) -> list[bool]:
    """Whether the grammar and its checks accept each sample."""
    lowered = pickle.loads(compiled.grammar)
    parser, stand_ins = Parser(lowered.grammar), vocabulary.stand_ins if lowered.callables else {}
    return [parser.accepts(respelled(sample, stand_ins)) for sample in samples]


def validate(compiled: CompiledConstraint, text: str, _vocabulary: Vocabulary) -> bool:
    """Whether `text` is valid under the JSON Schema, whatever its whitespace and key order."""
    return bool(pickle.loads(compiled.grammar).whole_answer.passes(text))
