import asyncio

import pytest

from grammar_cache.constraint import Literal, Regex, Schema, cache_key
from grammar_cache.single_flight import SingleFlightCache


class Maker:
    def __init__(self):
        self.made, self.cancelled = [], []
        self.may_finish = asyncio.Event()

    def __call__(self, value):
        async def make():
            self.made.append(value)
            try:
                await self.may_finish.wait()
            except asyncio.CancelledError:
                self.cancelled.append(value)
                raise
            return value.upper()

        return make


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


async def test_work_is_shared_and_lasts_while_anyone_waits():
    cache, maker = SingleFlightCache(100, len), Maker()
    leaver, stayer, loner = (asyncio.create_task(cache.get(key, maker(key))) for key in "aab")
    await settle()
    leaver.cancel()
    loner.cancel()
    await settle()
    maker.may_finish.set()
    assert await stayer == "A"
    assert (maker.made, maker.cancelled) == (["a", "b"], ["b"])


async def test_the_least_recently_used_bytes_go_first_and_the_oversized_are_not_kept():
    cache, maker = SingleFlightCache(4, len), Maker()
    maker.may_finish.set()
    for key in ["aa", "bb", "aa", "cc", "giant", "aa", "bb", "giant"]:
        assert await cache.get(key, maker(key)) == key.upper()
    assert maker.made == ["aa", "bb", "cc", "giant", "bb", "giant"]


async def test_a_failure_is_not_remembered():
    cache, maker = SingleFlightCache(4, len), Maker()
    maker.may_finish.set()
    with pytest.raises(AttributeError):
        await cache.get("a", maker(None))
    assert await cache.get("a", maker("a")) == "A"


def test_the_key_covers_kind_order_options_and_model():
    ordered = '{"properties":{"a":{},"b":{}}}'
    constraints = [
        Schema(ordered),
        Schema('{"properties":{"b":{},"a":{}}}'),
        Schema(ordered, disable_any_whitespace=True),
        Schema(ordered, disable_additional_properties=False),
        Regex(ordered),
        Literal(ordered),
    ]
    assert len({cache_key(model, each) for model in "mn" for each in constraints}) == 12
    assert cache_key("m", Schema(ordered)) == cache_key("m", constraints[0])
