"""Times the engine's decode steps on a GPU, with random weights of a named shape: no Ray, no network.

Drafts and forced tokens are off, so that every step feeds one token of each sequence, constrained or not.
"""

import argparse
import json
import math
import tempfile
import time
from dataclasses import replace
from functools import partial

import torch
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, PreTrainedModel

from benchmarks.bare import BareEngine, Job, bare_engine
from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.compiled import CompiledConstraint
from grammar_cache.constraint import Schema
from grammar_cache.model_families import CALL_MARKERS
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_tokenizer
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.events import Finish
from replicas.model.architectures.mixing import ATTENTION_NAME
from replicas.model.checkpoints.files import model_folder
from replicas.model.runner import ModelRunner
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings
from replicas.supervisor.engine import Engine

SHAPES = {
    "llama-8b": {
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
    "one-layer": {  # of the 8B's attention, and next to nothing else
        "vocab_size": 256,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "tiny": {
        "vocab_size": 256,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
}
BATCH = 64
_BYTES_PER_VALUE = 2
_FIELDS = {
    "name": {"type": "string"},
    "kind": {"enum": ["person", "company", "place"]},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "active": {"type": "boolean"},
}
# Too long to be finished while it is timed.
_SCHEMA = {
    "type": "array",
    "items": {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)},
    "minItems": 16,
}


def write_model_folder(folder: str, shape: str, tokenizer_id: str, max_model_len: int) -> LlamaConfig:
    """All of a checkpoint but its weights. Ids beyond the tokenizer's are padding."""
    tokenizer = read_tokenizer(model_folder(tokenizer_id))
    sizes = SHAPES[shape] | {"vocab_size": max(SHAPES[shape]["vocab_size"], len(tokenizer))}
    config = LlamaConfig(**sizes, max_position_embeddings=max_model_len, eos_token_id=tokenizer.eos_token_id)
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return config


def random_weights(folder: str, dtype: torch.dtype, with_vision: bool) -> PreTrainedModel:
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.from_pretrained(folder),
            dtype=dtype,
            attn_implementation=ATTENTION_NAME,
        )
    return model.eval()


random_runner = partial(ModelRunner, read=random_weights)


class RandomEngine(Engine):
    new_runner = "benchmarks.gpu:random_runner"


def bytes_read(config: LlamaConfig, context: float) -> float:
    """What one sequence's step must read: every matrix but the embedding, and its keys and values."""
    query_width, kv_width = (
        config.head_dim * heads for heads in (config.num_attention_heads, config.num_key_value_heads)
    )
    layer = config.hidden_size * (2 * query_width + 2 * kv_width + 3 * config.intermediate_size)
    cached = 2 * kv_width * context
    head = config.hidden_size * config.vocab_size
    return _BYTES_PER_VALUE * (config.num_hidden_layers * (layer + cached) + head)


def rated_bandwidth() -> float:
    """In GB/s. The clock is in kHz and the bus in bits, and memory transfers twice a cycle."""
    gpu = torch.cuda.get_device_properties()
    return 2 * gpu.memory_clock_rate * 1e3 * gpu.memory_bus_width / 8 / 1e9


def make_requests(count: int, prompt_tokens: int, vocabulary: Vocabulary) -> list[GenerationRequest]:
    """Random prompts, which share no pages."""
    words = [token_id for token_id, token in enumerate(vocabulary.tokens) if token.isalpha()]
    prompts = torch.tensor(words)[torch.randint(len(words), (count, prompt_tokens))].tolist()
    # Random weights would never leave a string. This ends one within ten tokens or so.
    closing = {vocabulary.tokens.index(b'"'): math.log(sum(map(bool, vocabulary.tokens)) / 5)}
    request = GenerationRequest([], 0, sampling=Sampling(logit_bias=closing), on_max_tokens="truncate")
    return [replace(request, prompt_ids=prompt, seed=seed) for seed, prompt in enumerate(prompts)]


def seconds_per_step(engine: BareEngine, jobs: list[Job], steps: int) -> float:
    """What that many more tokens take, once the prompts are cached."""

    def seconds_for(tokens: int) -> float:
        sized = [Job(replace(request, max_tokens=tokens, min_tokens=tokens), each) for request, each in jobs]
        started = time.perf_counter()
        finishes = [answer.events[-1] for answer in engine.run(sized)]
        if not all(isinstance(each, Finish) and each.completion_tokens == tokens for each in finishes):
            raise SystemExit("An answer ended while it was being timed. Ask for fewer steps.")
        return time.perf_counter() - started

    seconds_for(1)
    return (seconds_for(1 + steps) - seconds_for(1)) / steps


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llama-8b", help="default: %(default)s")
    parser.add_argument(
        "--tokenizer",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a folder or a hub id (default: %(default)s)",
    )
    parser.add_argument("--prompt-tokens", type=int, default=512, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=200, help="timed for each figure (default: %(default)s)")
    parser.add_argument("--bandwidth", type=float, help="of the memory, in GB/s (default: the GPU's rating)")
    options = parser.parse_args(arguments)
    if options.bandwidth is None and not torch.cuda.is_available():
        parser.error("there is no GPU. To run on a CPU, pass --shape tiny and its --bandwidth")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    torch.manual_seed(0)
    max_model_len = options.prompt_tokens + options.steps + 1
    with tempfile.TemporaryDirectory() as folder:
        config = write_model_folder(folder, options.shape, options.tokenizer, max_model_len)
        vocabulary = load_vocabulary(folder, CALL_MARKERS)
        # Random weights would write runs of whitespace that the guide refuses, as a trained model does not.
        compiled = compile_constraint(Schema(json.dumps(_SCHEMA), disable_any_whitespace=True), vocabulary)
        settings = EngineSettings(
            folder, max_model_len, max_batch_size=BATCH, optimisations=frozenset({"fusion"})
        )

        def measure(count: int, constraint: CompiledConstraint | None) -> float:
            requests = make_requests(count, options.prompt_tokens, vocabulary)
            return seconds_per_step(engine, [Job(each, constraint) for each in requests], options.steps)

        started = time.perf_counter()
        with bare_engine(settings, RandomEngine) as engine:
            print(f"{options.shape} on {engine.device}, started in {time.perf_counter() - started:.1f} s")
            measure(BATCH, compiled)  # warms the GPU's clocks and the constraint's tables
            alone, free, constrained = measure(1, None), measure(BATCH, None), measure(BATCH, compiled)

    bandwidth = options.bandwidth or rated_bandwidth()
    limit = bytes_read(config, options.prompt_tokens + options.steps / 2) / (bandwidth * 1e9)
    print(f"Batch 1: {alone * 1e3:.2f} ms a step, {limit / alone:.1%} of the limit at {bandwidth:.0f} GB/s")
    print(
        f"Batch {BATCH}: {free * 1e3:.2f} ms free, {constrained * 1e3:.2f} ms constrained, "
        f"{constrained / free - 1:+.1%}"
    )


if __name__ == "__main__":
    main()
