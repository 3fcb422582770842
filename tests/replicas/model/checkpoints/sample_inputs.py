"""What `write_samples.py` and the tests both give to the sample models."""

from pathlib import Path

import torch

SAMPLES = Path(__file__).with_name("samples")
TOKENS = list(range(5, 245, 6))
TEXT = 'The tide is high in the harbour at Oban and the boats are in,  "né 1815"\n{x: 世界}'
CHAT_TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}: {{ m.content }}</s>{% endfor %}<|turn|>"


def last_logits(model):
    return model(torch.tensor([TOKENS])).logits[0, -1].clone()
