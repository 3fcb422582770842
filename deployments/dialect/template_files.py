"""The chat templates in a model's folder, or an adapter's."""

import json
from pathlib import Path
from typing import Any

Templates = dict[str, str]
"""Templates by name. A chat with tools uses `tool_use` if there is one, and any other uses `default`."""

TEMPLATE_FILES = ["tokenizer_config.json", "chat_template.json", "*.jinja"]


def read_templates(folder: Path, takes_images: bool) -> Templates | None:
    """Reads the processor's template too: in a multimodal checkpoint it may be the only one, or the only one
    that handles images.
    """
    files = {"default": folder / "chat_template.jinja"}
    files |= {file.stem: file for file in folder.glob("additional_chat_templates/*.jinja")}
    in_files = {name: file.read_text("utf-8") for name, file in files.items() if file.exists()}
    tokenizers = _in_json(folder / "tokenizer_config.json")
    tokenizers = in_files if "default" in in_files else tokenizers | in_files
    processors = _in_json(folder / "chat_template.json")
    return (processors or tokenizers if takes_images else tokenizers or processors) or None


def _in_json(file: Path) -> Templates:
    found: Any = json.loads(file.read_bytes()).get("chat_template") if file.exists() else None
    if isinstance(found, list):
        return {each["name"]: each["template"] for each in found}
    return {"default": found} if isinstance(found, str) else dict(found or {})
