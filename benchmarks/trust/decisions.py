"""Times twenty questions about a document of 1,000 tokens: as one decision, and as chat requests to a peer.

The peer gets them in turn, so that its prompt cache serves all but the first. Each run has a new document.
"""

import argparse
import json
import time
from functools import partial
from statistics import median
from tempfile import NamedTemporaryFile
from typing import Any

import openai
import yaml

from benchmarks.long_prompts import GOODS, PORTS, ledger
from benchmarks.peer import OUR_URL, running, shipped_config_for
from grammar_cache.tokens.pretrained import read_tokenizer

QUESTIONS = {
    **{f"Was any {goods} shipped?": ["yes", "no"] for goods in GOODS},
    **{f"What was shipped to {port} most often?": GOODS[:4] for port in PORTS},
    "Where did the first shipment go?": PORTS,
    "Where did the last shipment go?": PORTS,
}


def decide(client: openai.OpenAI, model: str, document: str) -> None:
    questions: Any = [
        {"type": "choice", "instructions": question, "choices": [{"value": each} for each in options]}
        for question, options in QUESTIONS.items()
    ]
    client.decisions.create(model=model, input=document, questions=questions)


def chat(client: openai.OpenAI, model: str, document: str) -> None:
    """Asks the peer in the cheapest way that it has: the bare option, with no probabilities."""
    for question, options in QUESTIONS.items():
        messages: Any = [
            {"role": "user", "content": f"{document}\n\n{question} Answer {' or '.join(options)}."}
        ]
        grammar = {"grammar": "root ::= " + " | ".join(map(json.dumps, options))}
        client.chat.completions.create(model=model, messages=messages, temperature=0, extra_body=grammar)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the command that starts the peer")
    parser.add_argument("--peer-url", default="http://127.0.0.1:8080", help="default: %(default)s")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported (default: 3)")
    options = parser.parse_args(arguments)
    tokenizer = read_tokenizer(options.model)
    urls = OUR_URL, options.peer_url
    ours, peer = (openai.OpenAI(base_url=f"{url}/v1", api_key="none") for url in urls)
    ways = {
        "one decision": partial(decide, ours, options.model),
        "the peer": partial(chat, peer, options.model),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    with NamedTemporaryFile("w", suffix=".yaml") as config:
        yaml.safe_dump(shipped_config_for(options.model, quantization="int8"), config)
        config.flush()
        with running(f"gramserve run {config.name}", urls[0]), running(options.peer, urls[1]):
            for seed in range(options.runs):
                document = ledger(seed, 1060, tokenizer)["messages"][0]["content"].rpartition("\n\n")[0]
                for name, way in ways.items():
                    started = time.perf_counter()
                    way(document)
                    seconds[name].append(time.perf_counter() - started)
    for name, times in seconds.items():
        print(f"{name}: {median(times):.2f} s, of {', '.join(f'{each:.2f}' for each in times)}")


if __name__ == "__main__":
    main()
