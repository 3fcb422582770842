"""The requests of /v1/extract."""

from typing import Any, Self

from pydantic import Field

from deployments.dialect.message import DocumentFile
from deployments.wire.body import as_json_object
from deployments.wire.constraint_fields import SchemaValue, named_or_bare_schema
from deployments.wire.parts import ContentPart, ContentParts
from deployments.wire.sharing import SharingFields
from deployments.wire.validation import ModelField, WireObject, validate
from grammar_cache.constraint import Schema
from grammar_cache.request_errors import bad_request

MAX_EXAMPLES = 32


class Example(WireObject):
    text: str
    value: Any


class ExtractionRequest(ModelField, SharingFields):
    documents: ContentParts = Field(min_length=1)
    schema_: SchemaValue = Field(alias="schema")
    instructions: str = ""
    examples: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)
    window: int | None = Field(default=None, ge=200)
    """How many characters the model reads at a time. The default suits the schema."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The budget for each window. The default grows with the window's size."""
    temperature: float = Field(default=0, ge=0, le=2)
    stream: bool = False

    @classmethod
    def parse(cls, body: object) -> Self:
        """Refuses every unknown field: no other server has this route, so no client sends extras by habit."""
        fields, known = as_json_object(body), [each.alias or name for name, each in cls.model_fields.items()]
        for name in (name[:100] for name in fields if name not in known and fields[name] is not None):
            raise bad_request(f"`{name}` is not a field of an extraction.", name, "unknown_parameter")
        return validate(cls, fields)

    def constraint(self) -> Schema:
        if (schema := named_or_bare_schema(self.schema_, "schema")).text in ("{}", "true"):
            raise bad_request("`schema` is empty, so it asks for nothing.", "schema", "empty_schema")
        return schema

    def files(self) -> list[DocumentFile]:
        return list(map(file_of, self.documents))


class PageRequest(WireObject):
    document: ContentPart
    page: int = Field(ge=1)

    @classmethod
    def parse(cls, body: object) -> Self:
        return validate(cls, as_json_object(body))


def file_of(part: ContentPart) -> DocumentFile:
    return (
        DocumentFile(url=part.text) if part.type == "image" else DocumentFile(part.url, part.text, part.name)
    )
