"""The parts of a message: text, and images as each API spells them."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, model_validator

from deployments.wire.fields import WireObject, or_string
from replicas.dialect.message import IMAGE_MARK, ImageUrl

_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text")
_IMAGE_PARTS = ("image_url", "input_image", "image")
ASSISTANTS_PARTS = ("thinking", "refusal")


class TextPart(WireObject):
    text: str

    @model_validator(mode="before")
    @classmethod
    def _read(cls, part: Any) -> Any:
        if isinstance(part, dict) and part.get("type", "text") not in _TEXT_PARTS:
            raise ValueError(f"Only text parts are supported here, not {part['type']!r:.100}")
        return part


class Transformations(WireObject):
    model_config = ConfigDict(extra="forbid")

    oversized_image: Literal["downsize", "error"] = "downsize"


class ContentPart(TextPart):
    """An image's `text` is its URL."""

    type: str = "text"
    transformations: Transformations = Transformations()

    @model_validator(mode="before")
    @classmethod
    def _read(cls, part: Any) -> Any:
        if not isinstance(part, dict) or (kind := part.get("type", "text")) in _TEXT_PARTS:
            return part
        if kind not in _IMAGE_PARTS:
            raise ValueError(f"Only text and image parts are supported, not {kind!r:.100}")
        image = {"type": "image", "transformations": part.get("transformations") or {}}
        match part:
            case {"image_url": {"url": str(url)} | str(url)} | {"source": {"type": "url", "url": str(url)}}:
                return image | {"text": url}
            case {"source": {"type": "base64", "data": str(data)}}:
                return image | {"text": f"data:;base64,{data}"}
        raise ValueError("An image needs a URL or its data. No files are stored")


class MessagePart(ContentPart):
    """An assistant's may be a thought or a refusal, whose text is under that name."""

    @model_validator(mode="before")
    @classmethod
    def _read(cls, part: Any) -> Any:
        if not isinstance(part, dict) or (kind := part.get("type")) not in ASSISTANTS_PARTS:
            return ContentPart._read(part)  # type: ignore[operator]
        text = part.get(kind, part.get("text"))
        if isinstance(text, list):  # Mistral's API has parts in a thought
            text = joined([TextPart.model_validate(each) for each in text])
        if not isinstance(text, str):
            raise ValueError(f"`{kind}` must be a string")
        return {"type": kind, "text": text}


TextParts = Annotated[list[TextPart], or_string(list[TextPart], lambda text: {"text": text})]
ContentParts = Annotated[list[ContentPart], or_string(list[ContentPart], lambda text: {"text": text})]
MessageParts = Annotated[list[MessagePart], or_string(list[MessagePart], lambda text: {"text": text})]


def joined(parts: Iterable[TextPart]) -> str:
    """With a mark for each image, and a newline between two texts."""
    pieces, follows_text = [], False
    for part in parts:
        is_text = not _is_image(part)
        pieces.append("\n" * follows_text + part.text if is_text else IMAGE_MARK)
        follows_text = is_text
    return "".join(pieces)


def image_urls(parts: Iterable[ContentPart]) -> tuple[ImageUrl, ...]:
    images = filter(_is_image, parts)
    return tuple(ImageUrl(each.text, each.transformations.oversized_image == "downsize") for each in images)


def _is_image(part: TextPart) -> bool:
    return isinstance(part, ContentPart) and part.type == "image"
