"""Draws receipts, and extracts their fields with a server and with plain `transformers.generate`."""

import argparse
import base64
import datetime
import io
import json
import random
import time
from collections.abc import Callable
from typing import Any

import httpx
import json_repair
import jsonschema
import torch
from PIL import Image, ImageDraw, ImageFont
from tabulate import tabulate
from tqdm import tqdm
from transformers import AutoModelForImageTextToText, AutoProcessor

from deployments.dialect.message import Message
from deployments.dialect.schema_hint import with_schema_hint
from replicas.model.checkpoints.files import model_folder

SHOPS = ("Harbour Stores", "Quayside Bakery", "North Pier Cafe", "Lantern Books", "Tern Hardware")
GOODS = ("Coffee", "Rye bread", "Candles", "Twine", "Oat cakes", "Matches", "Soap", "Notebook", "Apples")
PROPERTIES = {
    "shop": {"type": "string"},
    "date": {"type": "string", "format": "date"},
    "receipt_number": {"type": "integer"},
    "total": {"type": "number"},
    "paid_by": {"enum": ["cash", "card"]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}
QUESTION = "Read this receipt."
MAX_TOKENS = 96


def drawn(seed: int) -> tuple[Image.Image, dict[str, Any]]:
    rng = random.Random(seed)
    items = [(name, rng.randint(60, 1800) / 100) for name in rng.sample(GOODS, rng.randint(2, 5))]
    fields = {
        "shop": rng.choice(SHOPS),
        "date": str(datetime.date(2026, 1, 1) + datetime.timedelta(rng.randrange(365))),
        "receipt_number": rng.randint(1000, 9999),
        "total": round(sum(price for _, price in items), 2),
        "paid_by": rng.choice(["cash", "card"]),
    }
    lines = [
        (fields["shop"], ""),
        (f"Receipt no. {fields['receipt_number']}", ""),
        (f"Date: {fields['date']}", ""),
    ]
    lines += [("", ""), *((name, f"{price:.2f}") for name, price in items), ("", "")]
    lines += [("TOTAL", f"{fields['total']:.2f}"), (f"Paid by {fields['paid_by']}", "")]
    pen = ImageDraw.Draw(image := Image.new("RGB", (400, 820), "ivory"))
    for row, (left, right) in enumerate(lines):
        font, top = ImageFont.load_default(26 if row else 34), 90 + 52 * row
        pen.text((30, top), str(left), "black", font)
        pen.text((370, top), right, "black", font, anchor="ra")
    return image.rotate(rng.uniform(-2, 2), Image.Resampling.BICUBIC, fillcolor="gray"), fields


def served(url: str) -> Callable[[Image.Image], str]:
    def ask(image: Image.Image) -> str:
        image.save(file := io.BytesIO(), "PNG")
        data_url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
        content = [{"type": "image_url", "image_url": {"url": data_url}}, {"type": "text", "text": QUESTION}]
        body = {"messages": [{"role": "user", "content": content}], "json_schema": SCHEMA}
        body |= {"max_tokens": MAX_TOKENS, "on_max_tokens": "close", "temperature": 0}
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=600).raise_for_status()
        return reply.json()["choices"][0]["message"]["content"]

    return ask


def generated(model_id: str) -> Callable[[Image.Image], str]:
    """Runs `transformers.generate` in float32, on the same prompt as the server builds."""
    folder = model_folder(model_id, weights=True)
    processor = AutoProcessor.from_pretrained(folder)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    [message] = with_schema_hint([Message("user", QUESTION)], json.dumps(SCHEMA), "", "auto")
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": message.content}]}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)

    def ask(image: Image.Image) -> str:
        inputs = processor(text=prompt, images=[image], return_tensors="pt")
        [output] = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return processor.decode(output[inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return ask


def is_valid(text: str) -> bool:
    try:
        jsonschema.validate(json.loads(text), SCHEMA, format_checker=jsonschema.FormatChecker())
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def fields_right(text: str, fields: dict[str, Any]) -> int:
    """Broken JSON is repaired first, and neither case nor a number in quotes counts against it."""
    found = json_repair.loads(text)
    found = next(iter(found), {}) if isinstance(found, list) else found

    def plain(value: object) -> str:
        words = str(value).strip().lower()
        return words.rstrip("0").rstrip(".") if "." in words else words

    return sum(
        isinstance(found, dict) and plain(found.get(key)) == plain(value) for key, value in fields.items()
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="default: %(default)s")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="the one that it serves"
    )
    parser.add_argument("--count", type=int, default=8, help="default: %(default)s")
    options = parser.parse_args(arguments)
    ways = {"gramserve": served(options.url), "transformers.generate": generated(options.model)}
    results: dict[str, list[tuple[bool, float, float]]] = {name: [] for name in ways}
    for image, fields in tqdm(list(map(drawn, range(options.count)))):
        for name, ask in ways.items():  # interleaved, so that a drift in speed affects both
            began = time.perf_counter()
            tqdm.write(f"{name}: {(text := ask(image))!r}")
            results[name].append(
                (is_valid(text), fields_right(text, fields) / len(fields), time.perf_counter() - began)
            )
    rows = [
        (name, *(sum(column) / len(each) for column in zip(*each, strict=True)))
        for name, each in results.items()
    ]
    print(tabulate(rows, ["", "valid", "fields right", "seconds each"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
