"""How often a quantised model's likeliest token is the unquantised model's, along the same texts.

The texts are a workload's conversations with their expected answers.
"""

import argparse
import json
from pathlib import Path

import torch

from benchmarks.report import print_rows
from benchmarks.workload import read_workload
from grammar_cache.tokens.pretrained import read_tokenizer
from replicas.model.checkpoints.files import model_folder
from replicas.model.runner import ModelRunner
from replicas.scheduling.batch import PAGE_SIZE, Batch
from replicas.scheduling.sequence import Sequence, Span
from replicas.settings import EngineSettings, Quantization

_CONTEXT = 2048


def top_tokens(folder: str, quantization: Quantization, texts: list[list[int]]) -> list[torch.Tensor]:
    runner = ModelRunner(
        EngineSettings(folder, _CONTEXT, max_step_tokens=_CONTEXT, quantization=quantization)
    )
    pages = list(range(_CONTEXT // PAGE_SIZE))
    spans = (Span(Sequence(text, pages=pages), 0, tuple(text), logits=len(text)) for text in texts)
    return [runner.run(Batch.of([span])).argmax(1)[:-1].cpu() for span in spans]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    options = parser.parse_args(arguments)
    folder = model_folder(options.model, weights=True)
    tokenizer = read_tokenizer(folder)
    texts, in_answer = [], []
    for case in read_workload(options.workload):
        prompt = tokenizer.apply_chat_template(case.messages, add_generation_prompt=True)["input_ids"]
        texts.append(prompt + tokenizer.encode(json.dumps(case.expected), add_special_tokens=False))
        in_answer.append(torch.arange(1, len(texts[-1])) >= len(prompt))
    exact, is_answer, rows = torch.cat(top_tokens(folder, "none", texts)), torch.cat(in_answer), []
    for quantization in ("int8", "int4"):
        agrees = 100.0 * (torch.cat(top_tokens(folder, quantization, texts)) == exact)
        shares = {"all %": agrees.mean().item(), "in answers %": agrees[is_answer].mean().item()}
        rows.append({"quantization": quantization, "tokens": len(agrees), **shares})
    print_rows(rows)


if __name__ == "__main__":
    main()
