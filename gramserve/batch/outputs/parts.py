"""Splits an answer into a part for each item of one list, as `--explode` asks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from gramserve.batch.answers import Answer
from gramserve.batch.errors import BatchError
from gramserve.batch.shapes import EACH, Shape, Steps, steps_of
from gramserve.transport.servers import Json


class Part(NamedTuple):
    """One output row's share of an answer: all of it, or with item `item` in place of the exploded list."""

    item: int | None
    value: Any
    entries: list[tuple[Steps, Json]]
    """The `fields` entries for this part, each with its path, in which `EACH` replaces the item's index."""

    def value_at(self, steps: Steps) -> Any:
        if EACH in steps and self.item is None:
            return None
        return _at(self.value, tuple(step for step in steps if step != EACH))


def list_at(pointer: str, shape: Shape) -> Steps:
    """The path of the list that `--explode` names. The pointer's leading slash is optional."""
    steps = steps_of(f"/{pointer.removeprefix('/')}") if pointer.strip("/") else ()
    lists = [each for each, part in shape.walk() if part.kind == "list" and EACH not in each]
    if steps not in lists:
        known = ", ".join("/" + "/".join(each) for each in lists) or "none"
        raise BatchError(f"--explode {pointer} names no list of the schema. Its lists are: {known}.")
    return steps


def parts_of(answer: Answer, exploded: Steps | None) -> Iterator[Part]:
    """An answer whose list is empty still has one part."""
    value, entries = answer.value, [(steps_of(each["pointer"]), each) for each in answer.fields or ()]
    if exploded is None or not (items := _at(value, exploded)):
        yield Part(None, value, entries)
        return
    depth, shared, by_item = len(exploded), [], defaultdict(list)
    for steps, entry in entries:
        if steps[:depth] == exploded and steps[depth:] and steps[depth].isdigit():
            by_item[int(steps[depth])].append(((*exploded, EACH, *steps[depth + 1 :]), entry))
        else:
            shared.append((steps, entry))
    for index, item in enumerate(items):
        yield Part(index, _with(value, exploded, item), shared + by_item[index])


def _at(value: Any, steps: Steps) -> Any:
    for step in steps:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _with(value: Any, steps: Steps, inner: Any) -> Any:
    return value | {steps[0]: _with(value[steps[0]], steps[1:], inner)} if steps else inner
