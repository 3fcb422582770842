"""What eight adapters of rank 16 add to the steps of a batch of sixteen, in the model alone."""

import argparse
import random
import statistics
import tempfile
import time
from math import ceil
from typing import get_args

import torch
from peft import LoraConfig, get_peft_model
from tabulate import tabulate
from transformers import AutoConfig, AutoModelForCausalLM

from replicas.adapters.lora import Lora
from replicas.model.checkpoints.files import model_folder
from replicas.model.runner import ModelRunner
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings, Quantization

ADAPTERS, RANK, BATCH = 8, 16, 16
STEPS = 24
TARGETS = {"q and v": ["q_proj", "v_proj"], "every linear layer": "all-linear"}


def random_adapters(runner: ModelRunner, folder: str, targets: str | list[str]) -> list[Lora]:
    with torch.device("meta"):
        base = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    model, adapters = get_peft_model(base, LoraConfig(r=RANK, target_modules=targets)), []
    for _ in range(ADAPTERS):
        weights = {
            name: torch.randn(each.shape) / 100 for name, each in model.named_parameters() if "lora_" in name
        }
        with tempfile.TemporaryDirectory() as saved:
            model.save_pretrained(saved, state_dict=weights, save_embedding_layers=False)
            adapters.append(runner.adapted.read(runner.adapted.find(saved)))
    return adapters


def seconds_of(runner: ModelRunner, adapters: list[Lora | None], prompt: int) -> tuple[float, float]:
    """The seconds of the prefill of all the prompts, and of the median decode step."""
    length, pages = prompt + STEPS, ceil((prompt + STEPS) / PAGE_SIZE)
    sequences = [
        Sequence(
            random.choices(range(runner.vocabulary_size), k=length),
            index=number,
            pages=list(range(number * pages, (number + 1) * pages)),
            adapter=adapters[number % len(adapters)],
        )
        for number in range(BATCH)
    ]

    def seconds_for(start: int, stop: int) -> float:
        batch = Batch.of([Span(each, start, tuple(each.tokens[start:stop]), logits=1) for each in sequences])
        began = time.perf_counter()
        runner.run(batch)[0, 0].item()  # waits for a GPU
        return time.perf_counter() - began

    return seconds_for(0, prompt), statistics.median(seconds_for(at, at + 1) for at in range(prompt, length))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--quantization", choices=get_args(Quantization), default="auto")
    parser.add_argument("--prompt-tokens", type=int, default=128, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    options = parser.parse_args(arguments)
    folder = model_folder(options.model, weights=True)
    settings = EngineSettings(
        folder,
        options.prompt_tokens + STEPS,
        max_step_tokens=BATCH * options.prompt_tokens,
        quantization=options.quantization,
        adapter_bytes=1 << 30,
    )
    runner = ModelRunner(settings)
    kinds = {
        "base": [None],
        **{name: random_adapters(runner, folder, each) for name, each in TARGETS.items()},
    }
    # Interleaved and compared within a round, so that a drift in the machine's speed affects all alike.
    rounds = [
        {name: seconds_of(runner, each, options.prompt_tokens) for name, each in kinds.items()}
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
