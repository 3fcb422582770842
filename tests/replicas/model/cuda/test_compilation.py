"""The compiler refuses shapes and types that the interpreter takes."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

KERNELS = {
    "_attend_to_part",
    "_merge_parts",
    "_rope_and_store",
    "_add_and_norm",
    "_silu_and_mul",
    "_fill_uniform",
    "_find_floors",
    "_multiply",
    "_summarise_blocks",
    "_pick_best",
}
H100_SHARED_BYTES = 227 << 10


def test_every_kernel_compiles_for_sm_90(pytestconfig):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.replicas.model.cuda.compile_for_sm90"],
        cwd=pytestconfig.rootpath,
        env=environment,  # Triton's cache is keyed by the source, so an unchanged kernel is not built again
    )
    kernels = list(map(json.loads, printed.splitlines()))
    assert {kernel["name"] for kernel in kernels if kernel["binary_bytes"]} == KERNELS
    for kernel in kernels:
        assert kernel["shared_bytes"] <= H100_SHARED_BYTES / 2
        assert kernel["uses_tensor_cores"] == (kernel["name"] in ("_attend_to_part", "_multiply"))
