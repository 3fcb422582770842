"""Tools and schemas that several tests send."""

TIDE = {
    "type": "object",
    "properties": {"harbour": {"type": "string"}},
    "required": ["harbour"],
    "additionalProperties": False,
}
ORDER = {
    "properties": {
        "parts": {"type": "array", "items": {"type": "string"}, "minItems": 2, "uniqueItems": True},
        "eggs": {"type": "integer", "multipleOf": 12},
    },
    "required": ["parts"],
}
NOTHING = {"const": {}}
SCHEMAS = {"tide": TIDE, "tide_now": NOTHING, "order": ORDER}


def tool(name, parameters=None):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("tide", TIDE), tool("tide_now"), tool("order", ORDER)]
CLOSE = {"on_max_tokens": "close"}
