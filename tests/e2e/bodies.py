"""Request bodies that several tests send."""

import base64

from tests.replicas.images.models import picture, saved

ONE_SLOT = "model:org--one-slot"
WEATHER = {
    "type": "object",
    "properties": {"sky": {"enum": ["clear", "cloudy", "stormy"]}, "windy": {"type": "boolean"}},
    "required": ["sky", "windy"],
    "additionalProperties": False,
}


def chat(content="There is thunder and a gale. Describe the weather as JSON.", **fields):
    return {"model": "smol", "messages": [{"role": "user", "content": content}], "temperature": 0, **fields}


def endless(**fields):
    """Would hold the one slot of its model for hours."""
    return chat(model="org/one-slot", n=32, min_tokens=4000, **fields)


def looking(model, seed=0, **fields):
    url = f"data:image/png;base64,{base64.b64encode(saved(picture(seed))).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Weather?"}]
    return chat(content, model=model, **fields)
