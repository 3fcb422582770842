"""Merges what the windows found into one value, with its `fields`."""

from collections.abc import Sequence
from math import prod

from deployments.extraction.extracted import Extracted
from deployments.extraction.outline import ArrayNode, Node, ObjectNode
from deployments.extraction.rows import echoed, invented, is_ungrounded_reread, items_of, joined
from deployments.wire.body import Json
from grammar_cache.errors import join_pointer
from grammar_cache.request_errors import GramserveError

MAX_ALTERNATIVES = 16


def merged(part: Node, readings: Sequence[Extracted], pointer: str = "") -> Extracted:
    """`readings` are in the document's order. Raises for a required value that none of them has."""
    if (found := _merged(part, readings, pointer)) is not None:
        return found
    may_be_empty = isinstance(part, ArrayNode) and not part.least
    if may_be_empty or part.is_nullable:
        return Extracted([] if may_be_empty else None, [_absence_entry(readings, "")])
    if isinstance(part, ObjectNode):
        return _object(part, readings, pointer, {})
    raise _unfilled(pointer)


def _merged(part: Node, readings: Sequence[Extracted], pointer: str) -> Extracted | None:
    if isinstance(part, ObjectNode):
        parts = {
            key: found
            for key, inner in part.parts.items()
            if (found := _merged(inner, [each.at(key) for each in readings], join_pointer(pointer, key)))
        }
        return _object(part, readings, pointer, parts) if parts else None
    if isinstance(part, ArrayNode):
        return _list(part, readings, pointer)
    return _best(readings)


def _object(
    group: ObjectNode, readings: Sequence[Extracted], pointer: str, found: dict[str, Extracted]
) -> Extracted:
    if undescribed := group.required - group.parts.keys():
        raise _unfilled(join_pointer(pointer, min(undescribed)))
    parts = {
        key: found.get(key) or merged(inner, [each.at(key) for each in readings], join_pointer(pointer, key))
        for key, inner in group.parts.items()
        if key in found or key in group.required
    }
    fields = [entry for key, each in parts.items() for entry in each.fields_at(key)]
    for key in (key for key in group.parts if key not in parts):
        entry = _absence_entry([each.at(key) for each in readings], join_pointer("", key))
        fields.append(entry | {"absent": True})
    return Extracted({key: each.value for key, each in parts.items()}, fields)


def ranked_candidates(part: Node, readings: Sequence[Extracted]) -> list[Extracted]:
    """The candidates for a single value or for a list's items, the best supported first."""
    return [
        found for found, _ in _ranked(joined(readings) if isinstance(part, ArrayNode) else _values(readings))
    ]


def _values(readings: Sequence[Extracted]) -> list[Extracted]:
    """The readings that may vote.

    A runoff sees only excerpts, so its value counts only if it has a source.
    """
    stated = (
        each for each in readings if each.value is not None and each.is_model_written and not each.is_a_guess
    )
    return [each for each in stated if each.round == "window" or (each.round == "runoff" and each.is_sourced)]


def _best(readings: Sequence[Extracted]) -> Extracted | None:
    ranked = _ranked(_values(readings))
    if not ranked[1:]:
        return ranked[0][0] if ranked else None
    best, share = ranked[0]
    whole = next((each for each in best.fields if not each["pointer"]), None)
    whole = whole or {"pointer": "", "confidence": best.support, "origin": "model"}
    whole = whole | {"confidence": whole["confidence"] * share, "alternatives": _alternatives(ranked)}
    return Extracted(best.value, [whole, *(each for each in best.fields if each["pointer"])])


def _ranked(candidates: Sequence[Extracted]) -> list[tuple[Extracted, float]]:
    """Each distinct value, with its share of the total support."""
    alike: dict[str, list[Extracted]] = {}
    for each in candidates:
        alike.setdefault(each.identity, []).append(each)
    supported = [(max(group, key=lambda each: each.support), _support_of(group)) for group in alike.values()]
    total = sum(support for _, support in supported) or 1
    return sorted(((found, support / total) for found, support in supported), key=lambda pair: -pair[1])


def _support_of(alike: list[Extracted]) -> float:
    """Sourced values from several windows combine as independent evidence. Identical guesses do not."""
    sourced = 1 - prod(1 - each.support for each in alike if each.is_sourced)
    return max(sourced, *(each.support for each in alike)) + any(each.round == "runoff" for each in alike)


def _alternatives(ranked: Sequence[tuple[Extracted, float]]) -> list[Json]:
    alternatives = []
    for found, share in ranked[:MAX_ALTERNATIVES]:
        sources = [{"source": each["source"]} for each in found.fields if "source" in each]
        alternatives.append({"value": found.value, "probability": share} | (sources[0] if sources else {}))
    return alternatives


def _list(part: ArrayNode, readings: Sequence[Extracted], pointer: str) -> Extracted | None:
    if not (rows := joined([each for each in readings if each.round != "runoff"])):
        return None
    rows = [row for row, is_echo in zip(rows, echoed(rows), strict=True) if not is_echo]
    judged = list(zip(rows, invented(rows), strict=True))
    runoff = [row for each in readings if each.round == "runoff" for row in items_of(each)]
    kept = _kept(part, [row for row, is_invented in judged if not is_invented], runoff)
    identities = {row.identity for row in kept}
    rereads = [row for each in readings for row in items_of(each) if is_ungrounded_reread(row)]
    left_out, rows = [row for row in (*rows, *rereads) if row.identity not in identities], kept
    if len(rows) < part.least:
        raise _unfilled(pointer, f"The model found {len(rows)} of the {part.least} items that it needs")
    fields = [entry for index, row in enumerate(rows) for entry in row.fields_at(index)]
    end = _absence_entry(readings, "/-") | {"absent": True}
    if left_out:
        confidence = min(end["confidence"], 1 - max(row.support for row in left_out))
        end |= {"confidence": confidence, "origin": "overruled", "left_out": [row.value for row in left_out]}
    return Extracted([row.value for row in rows], [*fields, end])


def _absence_entry(readings: Sequence[Extracted], pointer: str) -> Json:
    """The entry for an unfilled value or a list's end. Its confidence is that of the least sure window."""
    confidence = min(each.absence_probability for each in readings if each.round == "window")
    return {"pointer": pointer, "confidence": confidence, "origin": "model"}


def _kept(part: ArrayNode, rows: list[Extracted], runoff: list[Extracted]) -> list[Extracted]:
    """Applies `uniqueItems` and `maxItems`, in order.

    The runoff's choices stay first, then the best supported.
    """
    ranked = [row for row, _ in _ranked(rows)]
    if part.is_unique:
        best_of = {row.identity: row for row in ranked}
        rows = [best_of[identity] for identity in dict.fromkeys(row.identity for row in rows)]
    if part.most is None or len(rows) <= part.most:
        return rows
    ranks = {row.identity: rank for rank, row in enumerate(ranked)}
    chosen = {row.identity: row for row in runoff if row.is_sourced and row.is_model_written}
    rows = [*rows, *(row for identity, row in chosen.items() if identity not in ranks)]
    ranks |= dict.fromkeys(chosen, -1)
    best = sorted(range(len(rows)), key=lambda at: ranks[rows[at].identity])[: part.most]
    return [rows[at] for at in sorted(best)]


def _unfilled(pointer: str, problem: str = "The model found none in the documents") -> GramserveError:
    advice = "If it may be absent, let it be null. If it is there, say in the instructions how to find it"
    message = f"The schema requires {pointer or 'a value'}. {problem}. {advice}."
    return GramserveError(422, message, "nothing_to_extract", "schema")
