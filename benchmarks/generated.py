"""Workloads generated from seeds, so that no request finds its prompt or answer in a cache."""

import json
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any

from benchmarks.long_prompts import GOODS, PORTS, ledger
from benchmarks.workload import Case

LONG_PROMPT_TOKENS = 4000
_SYLLABLES = [
    "al",
    "ben",
    "cor",
    "da",
    "el",
    "fin",
    "gra",
    "hol",
    "is",
    "lor",
    "man",
    "no",
    "ra",
    "sen",
    "ton",
]
_TRADES = ["Trading", "Freight", "Supplies", "Marine", "Works", "Partners"]
_TERMS = [
    "Goods remain the seller's property until they are paid for in full.",
    "Report any damage in writing within {n} days of delivery.",
    "Late payment bears interest at {n} per cent a year.",
    "Empty crates are taken back on the next run, at no charge.",
    "The warehouse takes collections on weekdays, at gate {n}.",
    "Prices include packing, but neither insurance nor harbour dues.",
    "An order may be changed until {n} hours before it is loaded.",
    "Please give the order's number whenever you write to us.",
]
_TOPICS = {
    "billing": "I was charged twice for the {goods}, and I want the second payment back.",
    "delivery": "The {goods} should have reached {port} {n} days ago, and has not come.",
    "damage": "{n} crates of {goods} arrived in {port} crushed and wet.",
    "quotation": "What would {n} crates of {goods} cost, delivered to {port}?",
    "account": "I cannot log in, and the link to reset my password does not work.",
}
_RULES = 60


def _record(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_STRING, _INTEGER, _NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
_ORDER_FIELDS: dict[str, Any] = {
    "order_number": _STRING,
    "customer": _STRING,
    "email": _STRING,
    "port": {"enum": PORTS},
    "items": {"type": "array", "items": _record(goods=_STRING, crates=_INTEGER, price=_NUMBER)},
    "total": _NUMBER,
    "is_paid": {"type": "boolean"},
}


def _word(rng: Random) -> str:
    return "".join(rng.sample(_SYLLABLES, 3))


def _filled(sentence: str, rng: Random) -> str:
    return sentence.format(n=rng.randint(2, 40), goods=rng.choice(GOODS), port=rng.choice(PORTS))


def _asking(name: str, text: str, schema: dict[str, Any] | None, expected: Any = None) -> Case:
    return Case(name, [{"role": "user", "content": text}], schema, expected)


def _order(rng: Random) -> tuple[str, dict[str, Any]]:
    """An order's text, of about 400 tokens, and its fields."""
    firm = _word(rng)
    items: list[Any] = [
        {"goods": goods, "crates": rng.randint(1, 90), "price": rng.randint(100, 9999) / 100}
        for goods in rng.sample(GOODS, rng.randint(1, 4))
    ]
    fields: dict[str, Any] = {
        "order_number": f"PO-{rng.randrange(10**8):08}",
        "customer": f"{firm.title()} {rng.choice(_TRADES)}",
        "email": f"orders@{firm}.example",
        "port": rng.choice(PORTS),
        "items": items,
        "total": round(sum(each["crates"] * each["price"] for each in items), 2),
        "is_paid": rng.random() < 0.5,
    }
    lines = [
        "Order {order_number} from {customer} ({email}), for delivery to {port}.".format(**fields),
        *("- {crates} crates of {goods} at a price of {price} each".format(**each) for each in items),
        f"The total is {fields['total']}, and it is {'paid' if fields['is_paid'] else 'not yet paid'}.",
        " ".join(_filled(each, rng) for each in rng.choices(_TERMS, k=20)),
    ]
    return "\n".join(lines), fields


def extraction(seed: int, _: Any = None) -> Case:
    text, fields = _order(Random(f"extraction {seed}"))
    ask = f"Extract this order as JSON, with the keys {', '.join(fields)}."
    return _asking(f"order-{seed}", f"{text}\n\n{ask}", _record(**_ORDER_FIELDS), fields)


def classification(seed: int, _: Any = None) -> Case:
    fixed, rng = Random(0), Random(f"classification {seed}")
    examples = [
        f'Message: "{_filled(_TOPICS[topic], fixed)}" Answer: {json.dumps({"topic": topic})}'
        for topic in fixed.choices(list(_TOPICS), k=_RULES)
    ]
    system = "\n".join([f"Sort each message under one of: {', '.join(_TOPICS)}. For example:", *examples])
    topic = rng.choice(list(_TOPICS))
    message = f"Ticket {rng.randrange(10**8)} from {_word(rng).title()}: {_filled(_TOPICS[topic], rng)}"
    messages = [{"role": "system", "content": system}, {"role": "user", "content": message}]
    return Case(f"ticket-{seed}", messages, _record(topic={"enum": list(_TOPICS)}), {"topic": topic})


def new_schema(seed: int, _: Any = None) -> Case:
    text, fields = _order(rng := Random(f"schema {seed}"))
    names = {f"{name}_{_word(rng)}": name for name in rng.sample(list(fields), 5)}
    schema = _record(**{new: _ORDER_FIELDS[old] for new, old in names.items()})
    ask = f"Extract this order as JSON, with the keys {', '.join(names)}."
    return _asking(
        f"schema-{seed}", f"{text}\n\n{ask}", schema, {new: fields[old] for new, old in names.items()}
    )


def free_text(seed: int, _: Any = None) -> Case:
    rng = Random(f"text {seed}")
    ask = f"Write a paragraph about the ship {_word(rng).title()} {seed}, which takes {{goods}} to {{port}}."
    return _asking(f"text-{seed}", _filled(ask, rng), None)


GENERATED: dict[str, Callable[[int, Any], Case]] = {
    "extraction": extraction,
    "classification": classification,
    "new-schemas": new_schema,
    "streams": lambda seed, _: replace(extraction(-1 - seed), is_streamed=True),
    "long-prompts": lambda seed, tokenizer: Case(**ledger(seed, LONG_PROMPT_TOKENS, tokenizer)),
    "free-text": free_text,
}
"""Each workload's function, which makes a request from a seed and the model's tokenizer."""
