"""Runs gramserve on a local multi-node Ray cluster, under faults, overload and hostile requests."""

import argparse
import asyncio
import tempfile
from contextlib import nullcontext
from unittest.mock import patch

from ray.serve.config import RequestRouterConfig
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.report import print_rows
from benchmarks.soak import runs
from benchmarks.soak.cluster import soak_cluster
from benchmarks.soak.cost import cost
from benchmarks.soak.neighbours import neighbours
from grammar_cache.tokens.pretrained import read_tokenizer

CACHE_BYTES = "32MiB"
TIMEOUT_S = 1800
RUNS = {
    "cost": (cost, 1000),
    "hostile": (runs.hostile, 100),
    "neighbours": (neighbours, 40),
    "overload": (runs.overload, 1000),
    "routing": (runs.routing, 96),
    "memory": (runs.memory, 10_000),
    "faults": (runs.faults, 1000),
    "changes": (runs.changes, 16),
}


def save_one_layer_of(model_id: str, folder: str) -> str:
    """A model with the same tokenizer and random weights, which costs next to nothing to run."""
    shape = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "head_dim": 16}
    config = AutoConfig.from_pretrained(model_id, num_attention_heads=4, num_key_value_heads=2, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    read_tokenizer(model_id).save_pretrained(folder)
    return folder


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=RUNS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--tiny", action="store_true", help="run a tiny random model with its tokenizer")
    parser.add_argument("--replicas", type=int, default=1, help="of the model (default: 1)")
    parser.add_argument("--plain-router", action="store_true", help="route with Serve's default router")
    parser.add_argument("--requests", type=int, help="default: each run's own")
    options = parser.parse_args(arguments)
    plain_router = patch("deployments.app.PrefixAffinityRouter", RequestRouterConfig().request_router_class)
    with tempfile.TemporaryDirectory() as folder, plain_router if options.plain_router else nullcontext():
        model_id = save_one_layer_of(options.model, folder) if options.tiny else options.model
        model = {"id": model_id, "quantization": "int8", "constraint_cache_bytes": CACHE_BYTES}
        with soak_cluster(model, options.replicas, compilers={"cache_bytes": CACHE_BYTES}) as cluster:
            for run, requests in map(RUNS.__getitem__, options.runs):
                bounded = asyncio.wait_for(run(cluster, options.requests or requests), TIMEOUT_S)
                print_rows(asyncio.run(bounded))


if __name__ == "__main__":
    main()
