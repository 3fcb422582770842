"""Compiles our kernels for an H100 without one, and prints a line of JSON for each.

They are launched as the engine launches them, so Triton specialises them as it would there. Each launch
goes as far as `triton.compile`.
"""

import json

import torch
import triton
from triton.backends.compiler import GPUTarget

from replicas.model.backends.cuda.activation import silu_and_mul
from replicas.model.backends.cuda.attention import attend
from replicas.model.backends.cuda.matmul import multiply_codes
from replicas.model.backends.cuda.metadata import Capacity, tilings
from replicas.model.backends.cuda.noise import keyed_uniform
from replicas.model.backends.cuda.norm import add_and_norm
from replicas.model.backends.cuda.rope import rope_and_store
from replicas.model.backends.cuda.top_k_top_p import top_k_top_p_threshold
from replicas.model.backends.cuda.top_scores import top_scores
from replicas.model.backends.interface import Rope
from replicas.model.caches.paged import AttentionSpec


class AbsentH100:
    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_instead(kernel, grid):
    def launch(*arguments, **options):
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **options)
        facts = {
            "name": compiled.name,
            "binary_bytes": len(compiled.asm["cubin"]),
            "shared_bytes": compiled.metadata.shared,
            "uses_tensor_cores": any(each in compiled.asm["ptx"] for each in ("mma.sync", "wgmma.")),
        }
        print(json.dumps(facts))

    return launch


def empty_tables():
    capacity = Capacity(tokens=1, logits=1, tasks=1)
    return capacity.unpack(torch.zeros(capacity.starts[-1] + 1, dtype=torch.int32))


def launch_rope(heads, kv_heads, size, dtype, normed):
    qkv = torch.empty(1, (heads + 2 * kv_heads) * size, dtype=dtype)
    cache = torch.empty(16, 2 * kv_heads, size, dtype=dtype)
    norms = (torch.empty(size, dtype=dtype),) * 2 if normed else None
    rope = Rope(torch.empty(1, 2, size // 2), norms, 1e-5)
    rope_and_store(qkv, empty_tables().places, rope, cache, has_window=normed)


def launch_attention(spec, dtype, has_sinks=False):
    queries = torch.empty(1, spec.heads, spec.head_size, dtype=dtype)
    cache = torch.empty(16, *spec.slot_shape, dtype=dtype)
    sinks = torch.empty(spec.heads, dtype=dtype) if has_sinks else None
    for tiling in tilings([spec], processors=132):
        attend(
            queries, cache, torch.zeros(2, dtype=torch.int64), spec, empty_tables(), tiling, sinks, queries
        )


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentH100())
    triton.JITFunction.__getitem__ = compile_instead
    launch_rope(32, 8, 128, torch.bfloat16, normed=False)
    launch_rope(9, 3, 64, torch.float16, normed=True)
    launch_attention(AttentionSpec(32, 8, 128, 0.1, None), torch.bfloat16)
    launch_attention(AttentionSpec(9, 3, 64, 0.1, window=4096, softcap=50.0), torch.float16, has_sinks=True)
    launch_attention(AttentionSpec(128, 1, 576, 0.1, None, is_latent=True), torch.bfloat16)  # DeepSeek V3
    launch_attention(AttentionSpec(32, 2, 512, 0.1, None), torch.bfloat16)  # Gemma 4
    hidden = torch.empty(1, 4096, dtype=torch.bfloat16)
    add_and_norm(hidden, hidden, hidden[0], 1e-5)
    silu_and_mul(torch.empty(1, 2 * 14336, dtype=torch.bfloat16))
    codes, scales = torch.empty(1024, 2048, dtype=torch.uint8), torch.empty(1024, 32)
    multiply_codes(hidden, codes, torch.empty(16), scales, scales, 128)
    keyed_uniform(torch.zeros(1, dtype=torch.int64), 128256)
    top_k_top_p_threshold(torch.empty(1, 128256), torch.empty(1, 2))
    top_scores(torch.empty(1, 128256), 32)
