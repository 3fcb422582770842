"""The entry point: gives each field of a finished answer a confidence, an origin and alternatives.

Assessment runs after generation, so it never changes the answer.
"""

import json
from collections import defaultdict
from collections.abc import Generator
from dataclasses import replace
from math import prod
from typing import Any

from grammar_cache.guiding.state import AnswerState
from replicas.confidence.estimate import ConfidenceEstimator
from replicas.confidence.label_probabilities import shares_of
from replicas.confidence.label_scores import Labels, Scores
from replicas.confidence.leaves import END, Leaf, leaves_of
from replicas.confidence.omissions import Omissions
from replicas.confidence.options import options_at
from replicas.events import Alternative, AssessedField, Evidence, Finish, Origin
from replicas.speculation.proposer import SpeculationContext

_WEIGHT_OF_STOPPING = 4
"""The exponent on the chance of a value's ending. A value cut short has fewer tokens to lower its score."""
_WHOLE_ALTERNATIVES = 5
"""How many of a field's options are scored in full. Scoring all 256 would take far longer than the answer."""


def assess(
    finish: Finish,
    state: AnswerState,
    text: str,
    evidence: list[Evidence],
    before: list[int],
    context: SpeculationContext,
) -> Generator[Labels | None, Scores, Finish]:
    """A `Scoring` coroutine that returns `finish` with its fields. `before` is the prompt and the thought."""
    estimator, fields, choices = ConfidenceEstimator(state, text, evidence), list[AssessedField](), []
    reached: dict[tuple[int | None, str], float] = {}
    """For each enclosing value, by (call, pointer): the chance that the model meant to write it at all."""
    omissions = Omissions(estimator)
    for leaf in leaves_of(text, state.marks, state.constraint, finish.constraint_status == "truncated"):
        yield None
        fields += omissions.before(leaf)
        if leaf.kind == "object":
            continue
        place = leaf.call, leaf.pointer
        reached = {
            at: p
            for at, p in reached.items()
            if at[0] == leaf.call and f"{leaf.pointer}/".startswith(f"{at[1]}/")
        }
        if leaf.kind in ("separator", "key"):
            weigh = estimator.chance_of_allowed if leaf.kind == "key" else estimator.chance_of_going_on
            reached[place] = reached.get(place, 1) * weigh(leaf)
            continue
        is_scalar = leaf.kind not in ("array", "empty")
        options = options_at(estimator.cursor_at(leaf.start), leaf) if is_scalar else {}
        values = len(set(map(json.dumps, options.values())))
        if field := _field(leaf, estimator, values, prod(reached.values())):
            choices += [(len(fields), leaf, options)] * (values > 1)
            fields.append(field)
    tokens = [*before, *(prefix.token_id for prefix in state.prefixes[1:])]
    for index, leaf, options in reversed(
        choices
    ):  # last first, so each field's prefix is still in the KV cache
        length = state.length_within(leaf.start)
        labels = _labels(leaf, options, state, text, context)
        if len(before) + length + max(len(label) for _, label in labels) <= context.max_model_len:
            context_ids, label_ids = tokens[: len(before) + length], [label for _, label in labels]
            scores = yield Labels(context_ids, label_ids, _WHOLE_ALTERNATIVES)
            fields[index] = replace(fields[index], alternatives=_ranked(labels, scores))
    return replace(finish, fields=tuple(fields))


def _field(leaf: Leaf, estimator: ConfidenceEstimator, values: int, reached: float) -> AssessedField | None:
    """`values` counts the leaf's options, if listed.

    `reached` is the chance that the model meant to get here.
    """
    origin: Origin
    if leaf.kind != "array":
        chance, origin = (1.0, "forced") if values == 1 else estimator.weigh(leaf)
    elif estimator.was_closed_early(leaf):
        chance, origin = estimator.chance_of_closing(leaf), "closed_early"
    else:
        return None
    confidence, is_number = 1.0 if origin == "forced" else chance * reached, leaf.kind == "number"
    if not values and origin != "forced" and leaf.kind in ("string", "number"):
        confidence *= estimator.chance_of_stopping(leaf) ** _WEIGHT_OF_STOPPING
    text = json.loads(leaf.as_json) if leaf.kind == "string" else leaf.as_json if is_number else None
    return AssessedField(leaf.pointer, leaf.call, text, is_number, confidence, origin)


def _labels(
    leaf: Leaf, options: dict[str, Any], state: AnswerState, text: str, context: SpeculationContext
) -> list[tuple[Any, list[int]]]:
    """(value, tokens) for each option, the written one first. The tokens include what ends the value."""
    vocabulary, length = context.vocabulary, state.length_within(leaf.start)
    starts_at = state.prefixes[length].cursor.position.length
    is_bare = bool(leaf.closer) or leaf.kind != "string"
    ends_at = state.prefixes[
        min(state.length_within(leaf.stop - 1 + is_bare) + 1, len(state))
    ].cursor.position.length
    lead, tail = text[starts_at : leaf.start], text[leaf.stop : ends_at]
    if not length and state.prefixes[0].cursor.skips_space and len(state):
        lead = " " * vocabulary.tokens[state.prefixes[1].token_id].startswith(b" ") + lead
    preceding = context.text_of(
        [prefix.token_id for prefix in state.prefixes[max(length - 2, 1) : length + 1]]
    )
    ends = (
        [[each] for each in vocabulary.eos_ids] if leaf.closer == END or not (tail or leaf.pointer) else [[]]
    )
    written = text[leaf.start : leaf.stop]
    return [
        (options[spelling], context.spelled(preceding, lead + spelling + tail) + end)
        for spelling in sorted(options, key=written.__ne__)
        for end in ends
    ]


def _ranked(labels: list[tuple[Any, list[int]]], scores: Scores) -> tuple[Alternative, ...]:
    by_value: defaultdict[str, float] = defaultdict(float)
    shares = shares_of(scores, [len(label) for _, label in labels])
    for (value, _), share in zip(labels, shares, strict=True):
        by_value[json.dumps(value)] += share
    ranked = sorted(by_value.items(), key=lambda pair: -pair[1])
    return tuple(Alternative(json.loads(value), share) for value, share in ranked)
