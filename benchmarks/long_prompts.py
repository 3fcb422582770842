"""Prints a workload of long prompts. Each is a ledger of its own, and asks for its last entry."""

import argparse
import json
import random
from typing import Any

from grammar_cache.tokens.pretrained import read_tokenizer

GOODS = ["rope", "canvas", "tar", "timber", "salt", "flour", "nails", "paint", "copper", "wool"]
PORTS = ["Oban", "Vigo", "Brest", "Bergen", "Cork", "Genoa", "Malmo", "Porto"]
_FIELDS = {"goods": {"enum": GOODS}, "port": {"enum": PORTS}}
_TEMPLATE_TOKENS = 60


def ledger(seed: int, tokens: int, tokenizer: Any) -> dict[str, Any]:
    rng, text, spent = random.Random(seed), "", _TEMPLATE_TOKENS
    while spent < tokens:
        last = {"goods": rng.choice(GOODS), "port": rng.choice(PORTS)}
        line = f"We shipped {rng.randrange(1000)} crates of {last['goods']} to {last['port']}.\n"
        text, spent = text + line, spent + len(tokenizer.encode(line))
    return {
        "id": f"ledger-{seed}",
        "messages": [{"role": "user", "content": f"{text}\nWhat was shipped last, and where to?"}],
        "schema": {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)},
        "expected": last,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=int, help="in each prompt")
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    tokenizer = read_tokenizer(options.tokenizer)
    for index in range(8):
        print(json.dumps(ledger(options.tokens + index, options.tokens, tokenizer)))


if __name__ == "__main__":
    main()
