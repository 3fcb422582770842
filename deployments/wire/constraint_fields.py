"""Every way to spell a constraint, reduced to one `Constraint`."""

import re
import typing
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, WithJsonSchema

from deployments.wire.body import as_json_object, compact_json, parse_json, parse_nested_json
from deployments.wire.stray_fields import refuse_stray_fields
from deployments.wire.validation import ModelField, WireObject, validate
from grammar_cache.constraint import (
    Choice,
    Constraint,
    GrammarText,
    KeyOrder,
    Literal,
    Regex,
    Schema,
    with_json_options,
)
from grammar_cache.errors import ConstraintError
from grammar_cache.notations.structural_tag import read_structural_tag
from grammar_cache.request_errors import bad_request

EmptySchemaRule = typing.Literal["refuse", "object"]
SchemaInPrompt = Annotated[
    typing.Literal[True, False, "auto"], WithJsonSchema({"enum": [True, False, "auto"]})
]

SchemaValue = Annotated[Any, WithJsonSchema({"type": ["object", "string", "boolean"]})]
_TagValue = Annotated[Any, WithJsonSchema({"type": ["object", "string"]})]
_Options = Annotated[list[str], Field(min_length=1)]

_ANY_OBJECT = Schema('{"type":"object"}')
_EMPTY_SCHEMA = Schema("{}")
_SCHEMA_KEYWORD = re.compile(r"\$schema|\$ref|type|properties|items|enum|const|anyOf|oneOf|allOf")


class _NamedSchema(WireObject):
    """OpenAI's wrapper around a schema. `name` and `strict` change nothing: every schema is strict."""

    model_config = ConfigDict(extra="forbid")

    schema_: SchemaValue = Field(alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(_NamedSchema):
    """OpenAI's way to ask for JSON, and vLLM's to give a structural tag."""

    type: typing.Literal["text", "json_object", "json_schema", "structural_tag"]
    schema_: SchemaValue = Field(default=None, alias="schema")
    json_schema: SchemaValue = None
    """`{name, schema}`, or the schema itself."""
    format: dict[str, Any] | None = None
    structures: list[Any] | None = None
    triggers: list[Any] | None = None
    at_least_one: bool | None = None
    stop_after_first: bool | None = None
    excludes: list[Any] | None = None


class TextOptions(WireObject):
    """Where the Responses API keeps its `response_format`."""

    model_config = ConfigDict(extra="forbid")

    format: ResponseFormat | None = None
    verbosity: typing.Literal["low", "medium", "high"] | None = None
    """Accepted and ignored."""


class StructuredOutputs(WireObject):
    """vLLM's way to give a constraint, and the options for a JSON answer however it was asked for."""

    model_config = ConfigDict(extra="forbid")

    json_: SchemaValue = Field(default=None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: _Options | None = None
    grammar: str | None = None
    structural_tag: _TagValue = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = True
    key_order: KeyOrder | None = None
    """Defaults to the model's `key_order`, or else to "any" in tool calls and "required" elsewhere."""

    def for_json(self, key_order: KeyOrder) -> dict[str, Any]:
        """The options that a `Schema` takes, with a default order."""
        options = self.model_dump(include={"disable_any_whitespace", "disable_additional_properties"})
        return options | {"key_order": self.key_order or key_order}


class ConstrainedRequest(ModelField):
    """The fields that all requests share."""

    ignored_fields: ClassVar[tuple[str, ...]] = ()
    """Fields of this API that change no answer, but would otherwise be refused as misspellings."""

    response_format: ResponseFormat | None = None
    text: TextOptions = TextOptions()
    structured_outputs: StructuredOutputs = StructuredOutputs()
    guided_json: SchemaValue = None
    guided_regex: str | None = None
    guided_choice: _Options | None = None
    guided_grammar: str | None = None
    json_schema: SchemaValue = None
    regex: str | None = None
    ebnf: str | None = None
    grammar: str | None = None
    schema_in_prompt: SchemaInPrompt | None = None

    @classmethod
    def parse(cls, body: object) -> Self:
        fields = as_json_object(body)
        refuse_stray_fields(fields, [*cls.model_fields, *cls.ignored_fields])
        return validate(cls, fields)

    @property
    def has_tools(self) -> bool:
        return False

    @property
    def schema_description(self) -> str:
        """The `description` in OpenAI's wrapper around the schema, or ""."""
        formats = list(filter(None, self._formats().values()))
        wrappers = [self.json_schema, *(each.json_schema for each in formats)]
        wrappers = [parse_json(each, "json_schema") if isinstance(each, str) else each for each in wrappers]
        descriptions = [
            each.get("description") for each in wrappers if isinstance(each, dict) and "schema" in each
        ]
        return next(filter(None, [*descriptions, *(each.description for each in formats)]), "")

    def constraint(
        self, empty_schema: EmptySchemaRule, key_order: KeyOrder | None = None
    ) -> Constraint | None:
        """`key_order` is the model's default."""
        given = {param: _unless_empty(found, param, empty_schema) for param, found in self._spellings()}
        options = self.structured_outputs
        if not given:
            if options.model_fields_set - {"json_object"} and not self.has_tools:
                raise bad_request(
                    "`structured_outputs` has options, but the request has no constraint.",
                    "structured_outputs",
                )
            return None

        (first_param, constraint), *others = given.items()
        for param, other in others:
            if other != constraint:
                message = f"`{first_param}` and `{param}` ask for different constraints. Send one of them."
                raise bad_request(message, param, "conflicting_constraints")
        return with_json_options(constraint, **options.for_json(key_order or "required"))

    def _formats(self) -> dict[str, ResponseFormat | None]:
        return {"response_format": self.response_format, "text.format": self.text.format}

    def _spellings(self) -> Iterator[tuple[str, Constraint]]:
        for param, wanted in self._formats().items():
            if wanted:
                yield from _response_format_spellings(wanted, param)
        nested = self.structured_outputs
        if nested.json_object:
            yield "structured_outputs.json_object", _ANY_OBJECT
        for param, value, read in (
            ("structured_outputs.json", nested.json_, _schema),
            ("guided_json", self.guided_json, _schema),
            ("json_schema", self.json_schema, named_or_bare_schema),
            ("structured_outputs.structural_tag", nested.structural_tag, _structural_tag),
        ):
            if value is not None:
                yield param, read(value, param)
        for param, text, kind in (
            ("structured_outputs.regex", nested.regex, Regex),
            ("guided_regex", self.guided_regex, Regex),
            ("regex", self.regex, Regex),
            ("structured_outputs.grammar", nested.grammar, GrammarText),
            ("guided_grammar", self.guided_grammar, GrammarText),
            ("grammar", self.grammar, GrammarText),
            ("ebnf", self.ebnf, GrammarText),
        ):
            if text is not None:
                yield param, kind(text)
        for param, texts in (
            ("structured_outputs.choice", nested.choice),
            ("guided_choice", self.guided_choice),
        ):
            if texts is not None:
                yield param, Choice(tuple(map(Literal, texts)))


def _response_format_spellings(wanted: ResponseFormat, at: str) -> Iterator[tuple[str, Constraint]]:
    if wanted.type == "structural_tag":
        yield at, _structural_tag(wanted.model_dump(by_alias=True), at)
        return
    if stray := sorted(wanted.model_fields_set - {"type", "json_schema", *_NamedSchema.model_fields}):
        param = f"{at}.{stray[0]}"
        raise bad_request(f'`{param}` needs `"type": "structural_tag"`.', param)
    schemas = [
        (param, read(value, param))
        for param, value, read in (
            (f"{at}.json_schema", wanted.json_schema, named_or_bare_schema),
            (f"{at}.schema", wanted.schema_, _schema),
        )
        if value is not None
    ]
    if wanted.type == "text" and schemas:
        param = schemas[0][0]
        raise bad_request(f'`{param}` needs `"type": "json_schema"`, not `"text"`.', param)
    if wanted.type == "json_schema" and not schemas:
        raise bad_request(f"`{at}` has no schema.", f"{at}.json_schema")
    if wanted.type == "json_object" and not schemas:
        yield at, _ANY_OBJECT
    yield from schemas


def named_or_bare_schema(value: object, param: str) -> Schema:
    if isinstance(value, str):
        value = parse_json(value, param)
    # Detect a misspelt wrapper: read as a schema, it would be all unknown keywords and allow anything.
    keys = set(value) if isinstance(value, dict) else set()
    if "schema" in keys or (keys & {"name", "strict"} and not any(map(_SCHEMA_KEYWORD.fullmatch, keys))):
        return _schema(validate(_NamedSchema, value, param).schema_, f"{param}.schema")
    return _schema(value, param)


def _schema(value: object, param: str) -> Schema:
    if isinstance(value, str):
        value = parse_json(value, param)
    if not isinstance(value, dict | bool):
        raise bad_request(f"`{param}` must be a JSON Schema, as an object or a string of JSON.", param)
    return Schema(compact_json(value, param))


def _structural_tag(value: object, param: str) -> Constraint:
    if isinstance(value, str):
        value = parse_nested_json(value, param)
    try:
        return read_structural_tag(value)
    except ConstraintError as error:
        raise bad_request(error.message, param, error.code) from None


def _unless_empty(constraint: Constraint, param: str, rule: EmptySchemaRule) -> Constraint:
    if constraint != _EMPTY_SCHEMA:
        return constraint
    if rule == "object":
        return _ANY_OBJECT
    raise bad_request(
        f"The schema in `{param}` is empty, so it would constrain nothing. "
        'For any JSON object, send `"response_format": {"type": "json_object"}`.',
        param,
        "empty_schema",
    )
