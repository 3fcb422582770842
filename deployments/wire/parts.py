"""The parts of a message: text, and images and documents as each API spells them."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, model_validator

from deployments.dialect.message import FILE_MARK, IMAGE_MARK, DocumentFile, ImageUrl
from deployments.wire.validation import WireObject, or_string

_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text")
_IMAGE_PARTS = ("image_url", "input_image", "image")
_DOCUMENT_PARTS = ("file", "input_file", "document")
ASSISTANTS_PARTS = ("thinking", "refusal")
SHOWN_AS_TEXT = ("search_result", "tool_reference")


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
    """A text, an image or a document.

    An image's `text` is its URL. A document has a `url`, or else `text`.
    """

    type: str = "text"
    transformations: Transformations = Transformations()
    url: str = ""
    name: str = ""
    context: str = ""
    is_cited: bool = False
    tool_name: str = ""
    """The name of the tool that a `tool_reference` loads."""

    @model_validator(mode="before")
    @classmethod
    def _read(cls, part: Any) -> Any:
        if not isinstance(part, dict) or (kind := part.get("type", "text")) in _TEXT_PARTS:
            return part
        if kind in SHOWN_AS_TEXT:
            return as_text_part(part)
        if kind in _DOCUMENT_PARTS:
            return _document(part)
        if kind not in _IMAGE_PARTS:
            raise ValueError(f"Only text, image and file parts are supported, not {kind!r:.100}")
        image = {"type": "image", "transformations": part.get("transformations") or {}}
        match part:
            case {"image_url": {"url": str(url)} | str(url)} | {"source": {"type": "url", "url": str(url)}}:
                return image | {"text": url}
            case {"source": {"type": "base64", "data": str(data)}}:
                return image | {"text": f"data:;base64,{data}"}
        raise ValueError("An image needs a URL or its data. No files are stored")


def as_text_part(block: dict[str, Any]) -> dict[str, Any]:
    match block:
        case {"type": "tool_reference", "tool_name": str(name)}:
            return {"type": "text", "text": f"The tool {name} can now be called.", "tool_name": name}
        case {"type": "search_result", "title": str(title), "source": str(source), "content": list(blocks)}:
            return {
                "type": "text",
                "text": f"{title} ({source})\n{joined(map(TextPart.model_validate, blocks))}",
            }
    raise ValueError(
        "A `search_result` needs `title`, `source` and `content`, and a `tool_reference` `tool_name`"
    )


def _document(part: dict[str, Any]) -> dict[str, Any]:
    """Chat nests the file's keys, Responses does not, and Messages has a `source`."""
    file = part["file"] if isinstance(part.get("file"), dict) else part
    citations = part.get("citations")
    document = {
        "type": "document",
        "text": "",
        "name": file.get("filename") or part.get("title") or "",
        "context": part.get("context") or "",
        "is_cited": isinstance(citations, dict) and citations.get("enabled") is True,
    }
    match file:
        case {"file_data": str(data)} | {"source": {"type": "base64", "data": str(data)}} if data:
            return document | {"url": data if data[:5].lower() == "data:" else f"data:;base64,{data}"}
        case {"file_url": str(url)} | {"source": {"type": "url", "url": str(url)}} if url:
            return document | {"url": url}
        case {"source": {"type": "text", "data": str(text)} | {"type": "content", "content": str(text)}}:
            return document | {"text": text}
        case {"source": {"type": "content", "content": list(blocks)}}:
            return document | {"text": joined(map(TextPart.model_validate, blocks))}
    raise ValueError("A document needs its data, its text or a URL. No files are stored")


class MessagePart(ContentPart):
    """A part of a message.

    An assistant's part may be a `thinking` or a `refusal`, with its text under that key.
    """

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
    """Joins the parts, with a mark for each image and document, and a newline between any two non-images."""
    pieces, follows_text = [], False
    for part in parts:
        kind = part.type if isinstance(part, ContentPart) else "text"
        text = FILE_MARK if kind == "document" else part.text
        pieces.append(IMAGE_MARK if kind == "image" else "\n" * follows_text + text)
        follows_text = kind != "image"
    return "".join(pieces)


def attachments(parts: Sequence[ContentPart]) -> dict[str, Any]:
    """The `image_urls` and `files` of the `Message` that has these parts."""
    images = (each for each in parts if each.type == "image")
    documents = (each for each in parts if each.type == "document")
    return {
        "image_urls": tuple(
            ImageUrl(each.text, each.transformations.oversized_image == "downsize") for each in images
        ),
        "files": tuple(
            DocumentFile(each.url, each.text, each.name, each.context, each.is_cited) for each in documents
        ),
    }
