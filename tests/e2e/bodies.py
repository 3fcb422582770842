"""Request bodies that several tests send."""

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
