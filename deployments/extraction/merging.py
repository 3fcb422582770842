"""Merges what the windows found into one value, with its `fields`."""

from collections.abc import Sequence
from math import prod

from deployments.errors import GramserveError
from deployments.extraction.found import Found
from deployments.extraction.outline import Group, Rows, Single
from deployments.extraction.rows import invented, joined
from deployments.wire.body import Json
from grammar_cache.errors import join_pointer

MAX_ALTERNATIVES = 16


def merged(part: Single, readings: Sequence[Found], pointer: str = "") -> Found:
    """`readings` are in the document's order. Raises for a required value that none of them has."""
    if (found := _merged(part, readings, pointer)) is not None:
        return found
    may_be_empty = isinstance(part, Rows) and not part.least
    if may_be_empty or part.is_nullable:
        nothing: list[object] | None = [] if may_be_empty else None
        entries = (entry for each in readings if each.value == nothing for entry in each.fields)
        return Found(nothing, sorted(entries, key=lambda entry: entry["confidence"])[:1])
    if isinstance(part, Group):
        return _object(part, readings, pointer, {})
    raise _unfilled(pointer)


def _merged(part: Single, readings: Sequence[Found], pointer: str) -> Found | None:
    if isinstance(part, Group):
        parts = {
            key: found
            for key, inner in part.parts.items()
            if (found := _merged(inner, [each.at(key) for each in readings], join_pointer(pointer, key)))
        }
        return _object(part, readings, pointer, parts) if parts else None
    if isinstance(part, Rows):
        return _list(part, readings, pointer)
    return _best([each for each in readings if not each.is_second])


def _object(group: Group, readings: Sequence[Found], pointer: str, found: dict[str, Found]) -> Found:
    if undescribed := group.required - group.parts.keys():
        raise _unfilled(join_pointer(pointer, min(undescribed)))
    parts = {
        key: found.get(key) or merged(inner, [each.at(key) for each in readings], join_pointer(pointer, key))
        for key, inner in group.parts.items()
        if key in found or key in group.required
    }
    fields = [entry for key, each in parts.items() for entry in each.fields_at(key)]
    return Found({key: each.value for key, each in parts.items()}, fields)


def _best(readings: Sequence[Found]) -> Found | None:
    ranked = _ranked([each for each in readings if each.value not in (None, "") and each.is_the_models])
    if not ranked[1:]:
        return ranked[0][0] if ranked else None
    best, share = ranked[0]
    whole = next((each for each in best.fields if not each["pointer"]), None)
    whole = whole or {"pointer": "", "confidence": best.support, "origin": "model"}
    whole = whole | {"confidence": whole["confidence"] * share, "alternatives": _alternatives(ranked)}
    return Found(best.value, [whole, *(each for each in best.fields if each["pointer"])])


def _ranked(candidates: Sequence[Found]) -> list[tuple[Found, float]]:
    """Each value once, with its share of the support. Windows that agree add up, as independent chances."""
    alike: dict[str, list[Found]] = {}
    for each in candidates:
        alike.setdefault(each.identity, []).append(each)
    supported = [
        (max(group, key=lambda each: each.support), 1 - prod(1 - each.support for each in group))
        for group in alike.values()
    ]
    total = sum(support for _, support in supported) or 1
    return sorted(((found, support / total) for found, support in supported), key=lambda pair: -pair[1])


def _alternatives(ranked: Sequence[tuple[Found, float]]) -> list[Json]:
    alternatives = []
    for found, share in ranked[:MAX_ALTERNATIVES]:
        sources = [{"source": each["source"]} for each in found.fields if "source" in each]
        alternatives.append({"value": found.value, "probability": share} | (sources[0] if sources else {}))
    return alternatives


def _list(part: Rows, readings: Sequence[Found], pointer: str) -> Found | None:
    if not (rows := joined(readings)):
        return None
    judged = list(zip(rows, invented(rows), strict=True))
    kept = _kept(part, [row for row, is_invented in judged if not is_invented])
    identities = {row.identity for row in kept}
    left_out, rows = [row for row in rows if row.identity not in identities], kept
    if len(rows) < part.least:
        raise _unfilled(pointer, f"The documents have {len(rows)} of the {part.least} items that it needs")
    fields = [entry for index, row in enumerate(rows) for entry in row.fields_at(index)]
    if left_out:
        doubt = max(row.support for row in left_out)
        entry = {"pointer": "", "confidence": 1 - doubt, "origin": "overruled"}
        fields.append(entry | {"left_out": [row.value for row in left_out]})
    return Found([row.value for row in rows], fields)


def _kept(part: Rows, rows: list[Found]) -> list[Found]:
    """Past `maxItems`, the best supported stay. They keep their order."""
    if not part.is_unique and len(rows) <= (len(rows) if part.most is None else part.most):
        return rows
    ranked = (
        [row for row, _ in _ranked(rows)] if part.is_unique else sorted(rows, key=lambda row: -row.support)
    )
    first_seen = {row.identity: index for index, row in reversed(list(enumerate(rows)))}
    order = {id(row): first_seen[row.identity] if part.is_unique else index for index, row in enumerate(rows)}
    return sorted(ranked[: part.most], key=lambda row: order[id(row)])


def _unfilled(pointer: str, problem: str = "Nothing in the documents fills it") -> GramserveError:
    message = f"The schema requires {pointer or 'a value'}. {problem}. Let it be null, or make it optional."
    return GramserveError(422, message, "nothing_to_extract", "schema")
