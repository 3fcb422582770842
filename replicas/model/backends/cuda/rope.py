"""One kernel for everything between the QKV projection and attention: QK norms, RoPE, the cache write."""

import torch
import triton
import triton.language as tl

from replicas.model.backends.cuda.metadata import TokenMetadata
from replicas.model.backends.interface import Rope


def rope_and_store(
    qkv: torch.Tensor, places: torch.Tensor, rope: Rope, cache: torch.Tensor, has_window: bool
) -> torch.Tensor:
    """Caches keys and values, and returns the queries as [token, head, head size]. Padding is left unwritten.

    `cache` is one layer's: [slot, key heads then value heads, head size].
    """
    kv_heads, size = cache.shape[1] // 2, cache.shape[2]
    heads = qkv.shape[1] // size - 2 * kv_heads
    queries = qkv.new_empty(len(qkv), heads, size)
    query_norm, key_norm = rope.head_norms or (None, None)
    _rope_and_store[len(qkv), kv_heads](
        qkv,
        places,
        rope.angles,
        query_norm,
        key_norm,
        rope.epsilon,
        queries,
        cache,
        PLACE_FIELDS=places.shape[1],
        SLOT_FIELD=TokenMetadata._fields.index("window_slot" if has_window else "slot"),
        KV_HEADS=kv_heads,
        GROUP=heads // kv_heads,
        SIZE=size,
        GROUP_WIDTH=triton.next_power_of_2(heads // kv_heads),
        HALF_WIDTH=triton.next_power_of_2(size // 2),
        num_warps=1,
    )
    return queries


@triton.jit
def _rope_and_store(
    qkv: tl.tensor,
    places: tl.tensor,
    all_angles: tl.tensor,
    query_norm: tl.tensor,
    key_norm: tl.tensor,
    epsilon: tl.tensor,
    queries: tl.tensor,
    cache: tl.tensor,
    PLACE_FIELDS: tl.constexpr,
    SLOT_FIELD: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    GROUP_WIDTH: tl.constexpr,
    HALF_WIDTH: tl.constexpr,
) -> None:
    """A program takes one token's key head, with its value head and its group of query heads."""
    row, kv_head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    place = places + row * PLACE_FIELDS
    position, slot, is_token = tl.load(place), tl.load(place + SLOT_FIELD), tl.load(place + 2)
    if is_token == 0:
        return
    angles = all_angles + position.to(tl.int64) * SIZE
    projected = qkv + row * (GROUP + 2) * KV_HEADS * SIZE

    query = projected + kv_head * GROUP * SIZE
    rotated_query = queries + (row * KV_HEADS + kv_head) * GROUP * SIZE
    _rotate(query, rotated_query, angles, query_norm, epsilon, GROUP, SIZE, GROUP_WIDTH, HALF_WIDTH)

    key = projected + (GROUP * KV_HEADS + kv_head) * SIZE
    cached_key = cache + (slot.to(tl.int64) * 2 * KV_HEADS + kv_head) * SIZE
    _rotate(key, cached_key, angles, key_norm, epsilon, 1, SIZE, 1, HALF_WIDTH)

    columns = tl.arange(0, 2 * HALF_WIDTH)
    value = tl.load(key + KV_HEADS * SIZE + columns, columns < SIZE)
    tl.store(cached_key + KV_HEADS * SIZE + columns, value, columns < SIZE)


@triton.jit
def _rotate(
    source: tl.tensor,
    target: tl.tensor,
    angles: tl.tensor,
    norm: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    HEADS_WIDTH: tl.constexpr,
    HALF_WIDTH: tl.constexpr,
) -> None:
    heads, columns = tl.arange(0, HEADS_WIDTH)[:, None], tl.arange(0, HALF_WIDTH)[None, :]
    in_half = columns < SIZE // 2
    at, inside = heads * SIZE + columns, (heads < HEADS) & in_half
    front = tl.load(source + at, inside, 0.0).to(tl.float32)
    back = tl.load(source + SIZE // 2 + at, inside, 0.0).to(tl.float32)
    if norm is not None:
        scale = tl.rsqrt(tl.sum(front * front + back * back, 1) / SIZE + epsilon)[:, None]
        front *= scale * tl.load(norm + columns, in_half, 0.0).to(tl.float32)
        back *= scale * tl.load(norm + SIZE // 2 + columns, in_half, 0.0).to(tl.float32)
    cos, sin = tl.load(angles + columns, in_half, 0.0), tl.load(angles + SIZE // 2 + columns, in_half, 0.0)
    tl.store(target + at, front * cos - back * sin, inside)
    tl.store(target + SIZE // 2 + at, back * cos + front * sin, inside)
