"""Times the engine's decode steps on a GPU, with random weights of a named shape: no Ray, no network.

Drafts are off, so that every step feeds one token of each sequence, whether it is constrained or free.
"""

import argparse
import gc
import json
import math
import tempfile
import time
from dataclasses import replace

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PreTrainedModel

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.tokens.vocabulary import Vocabulary, load_vocabulary
from replicas.dialect.families import CALL_MARKERS
from replicas.engine.core import EngineCore
from replicas.engine.garbage import settle_collector
from replicas.engine.job import Job
from replicas.engine.jobs import Progress
from replicas.events import Finish
from replicas.model.architectures.mixing import ATTENTION_NAME
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings

SHAPES = {
    "llama-8b": {
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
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
_MAX_TOKENS = 8192  # so far off that the ending rule stays out of the timing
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
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_id, local_files_only=True)
    config = LlamaConfig(
        **SHAPES[shape], max_position_embeddings=max_model_len, eos_token_id=tokenizer.eos_token_id
    )
    config.vocab_size = max(config.vocab_size, len(tokenizer))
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


def bytes_read(config: LlamaConfig, context: float) -> float:
    """What one sequence's step must read: every matrix but the embedding, and its keys and values."""
    query_width, kv_width = config.hidden_size, config.num_key_value_heads * config.head_dim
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
    request = GenerationRequest(
        [], _MAX_TOKENS, sampling=Sampling(logit_bias=closing), min_tokens=_MAX_TOKENS
    )
    return [replace(request, prompt_ids=prompt, seed=seed) for seed, prompt in enumerate(prompts)]


def seconds_per_step(core: EngineCore, jobs: list[Job], steps: int) -> float:
    """The mean, from when every job is decoding. A step waits for its tokens, so the GPU's time is in it."""
    for job in jobs:
        core.add(job)
    prefilling = set(jobs)
    while prefilling:
        prefilling -= _step(core).events.keys()
    started = time.perf_counter()
    for _ in range(steps):
        _step(core)
    seconds = time.perf_counter() - started
    for job in jobs:
        core.abort(job)
    return seconds / steps


def _step(core: EngineCore) -> Progress:
    progress = core.step()
    for error in progress.failures.values():
        raise error
    if any(isinstance(events[-1], Finish) for events in progress.events.values()):
        raise SystemExit("An answer ended while it was being timed. Ask for fewer steps or shorter prompts.")
    return progress


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llama-8b", help="default: %(default)s")
    parser.add_argument(
        "--tokenizer",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a folder, or a hub id that is already cached (default: %(default)s)",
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
    max_model_len = options.prompt_tokens + _MAX_TOKENS
    with tempfile.TemporaryDirectory() as folder:
        config = write_model_folder(folder, options.shape, options.tokenizer, max_model_len)
        vocabulary = load_vocabulary(folder, CALL_MARKERS)
        settings = EngineSettings(
            folder, max_model_len, max_batch_size=BATCH, optimisations=frozenset({"fusion", "jump_forward"})
        )
        started = time.perf_counter()
        core = EngineCore(settings, vocabulary, random_weights)
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "a CPU"
    print(f"{options.shape} on {device}, started in {time.perf_counter() - started:.1f} s")
    # Random weights would write runs of whitespace that the guide refuses, as a trained model does not.
    schema = Schema(json.dumps(_SCHEMA), disable_any_whitespace=True)
    constraint = LoadedConstraint.unpack(compile_constraint(schema, vocabulary), vocabulary)

    def measure(count: int, constraint: LoadedConstraint | None) -> float:
        requests = make_requests(count, options.prompt_tokens, vocabulary)
        return seconds_per_step(core, [Job(request, constraint) for request in requests], options.steps)

    settle_collector()
    measure(BATCH, constraint)  # warms the GPU's clocks and the constraint's tables
    alone, free, constrained = measure(1, None), measure(BATCH, None), measure(BATCH, constraint)
    gc.unfreeze()

    bandwidth = options.bandwidth or rated_bandwidth()
    limit = bytes_read(config, options.prompt_tokens + options.steps / 2) / (bandwidth * 1e9)
    print(
        f"Batch 1: {alone * 1e3:.2f} ms a step, {limit / alone:.1%} of the limit at {bandwidth:.0f} GB/s "
        "(target: at least 70%)"
    )
    print(
        f"Batch {BATCH}: {free * 1e3:.2f} ms free, {constrained * 1e3:.2f} ms constrained, "
        f"{constrained / free - 1:+.1%} (target: at most +3%)"
    )


if __name__ == "__main__":
    main()
