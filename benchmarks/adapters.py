"""What eight adapters of rank 16 add to the steps of a batch of sixteen, on the bare engine."""

import argparse
import random
import statistics
import tempfile
import time
from typing import get_args

import torch
from peft import LoraConfig, get_peft_model
from tabulate import tabulate
from transformers import AutoConfig, AutoModelForCausalLM

from grammar_cache.tokens.vocabulary import load_vocabulary
from replicas.adapters.lora import Lora
from replicas.dialect.families import CALL_MARKERS
from replicas.engine.core import EngineCore
from replicas.engine.garbage import settle_collector
from replicas.engine.job import Job
from replicas.model.checkpoints.files import model_folder
from replicas.request import GenerationRequest, Sampling
from replicas.settings import EngineSettings, Quantization

ADAPTERS, RANK, BATCH = 8, 16, 16
TARGETS = {"q and v": ["q_proj", "v_proj"], "every linear layer": "all-linear"}


def random_adapters(core: EngineCore, folder: str, targets: str | list[str]) -> list[Lora]:
    with torch.device("meta"):
        base = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    model, adapters = get_peft_model(base, LoraConfig(r=RANK, target_modules=targets)), []
    for _ in range(ADAPTERS):
        weights = {
            name: torch.randn(each.shape) / 100 for name, each in model.named_parameters() if "lora_" in name
        }
        with tempfile.TemporaryDirectory() as saved:
            model.save_pretrained(saved, state_dict=weights, save_embedding_layers=False)
            adapters.append(core.runner.adapted.read(core.runner.adapted.find(saved)))
    return adapters


def seconds_of(
    core: EngineCore, adapters: list[Lora | None], prompt: int, answer: int
) -> tuple[float, float]:
    """Until all have a first token, and then for the median step."""
    jobs = set()
    for number in range(BATCH):
        ids = random.choices(range(100, 30_000), k=prompt)
        request = GenerationRequest(ids, answer, sampling=Sampling(temperature=0), min_tokens=answer)
        jobs.add(job := Job(request, adapter=adapters[number % len(adapters)]))
        core.add(job)
    began, steps = time.perf_counter(), []
    while jobs:
        jobs -= core.step().events.keys()
    prefill = time.perf_counter() - began
    while core.has_work:
        began = time.perf_counter()
        core.step()
        steps.append(time.perf_counter() - began)
    return prefill, statistics.median(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--quantization", choices=get_args(Quantization), default="auto")
    parser.add_argument("--prompt-tokens", type=int, default=128, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    options = parser.parse_args()
    folder = model_folder(options.model, weights=True)
    settings = EngineSettings(
        folder, 2048, optimisations=frozenset({"fusion"}), quantization=options.quantization
    )
    core = EngineCore(settings, load_vocabulary(folder, CALL_MARKERS))
    kinds = {"base": [None], **{name: random_adapters(core, folder, each) for name, each in TARGETS.items()}}
    settle_collector()
    # In turn, and compared within a round, so that a drift in the machine's speed meets all alike.
    rounds = [
        {name: seconds_of(core, each, options.prompt_tokens, 24) for name, each in kinds.items()}
        for _ in range(options.rounds)
    ]
    rows = []
    for name in kinds:
        medians = [1000 * statistics.median(each[name][part] for each in rounds) for part in (0, 1)]
        more = [
            100 * statistics.median(each[name][part] / each["base"][part] - 1 for each in rounds)
            for part in (0, 1)
        ]
        rows.append([name, medians[0], more[0], medians[1], more[1]])
    print(tabulate(rows, ["", "prompts, ms", "% more", "step, ms", "% more"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
