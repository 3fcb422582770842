"""The kinds of tool that only /v1/responses has. A model is shown each as a function."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from deployments.wire.body import Json
from deployments.wire.tools import (
    MAX_TOOLS,
    CalledDirectly,
    FunctionDefinition,
    ToolDefinition,
    ToolName,
    qualified,
)
from deployments.wire.validation import WireObject
from grammar_cache.constraint import GrammarText, Regex

INPUT = "input"
"""The only argument of the function that stands for a custom tool."""
TOOL_SEARCH = "tool_search"

_ONE_TEXT = {
    "type": "object",
    "properties": {INPUT: {"type": "string"}},
    "required": [INPUT],
    "additionalProperties": False,
}
_UP_TO_THE_INPUT = re.compile(r'[^:]*:\s*"')
# A surrogate pair is read only when it is whole.
_WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]|\\[^u]|\\u(?![dD][89abAB]).{4}|\\u.{4}\\u.{4})*+')


class InputFormat(WireObject):
    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if {self.syntax is None, self.definition is None} != {self.type == "text"}:
            raise ValueError('`syntax` and `definition` go together, and with `"type": "grammar"`')
        return self


class CustomTool(CalledDirectly):
    """A tool that takes one text instead of JSON."""

    type: Literal["custom"]
    name: ToolName
    description: str = ""
    format: InputFormat = InputFormat()


def _one_of(**kinds: type[WireObject]) -> Any:
    """A validator that picks the class by `type`.

    Unlike a tagged union, it adds nothing to an error's `param`.
    """

    def read(tool: Any) -> WireObject:
        kind = tool.get("type") if isinstance(tool, dict) else None
        return kinds.get(str(kind), ToolDefinition).model_validate(tool)

    return read


class Namespace(CalledDirectly):
    type: Literal["namespace"]
    name: ToolName
    description: str = ""
    tools: list[
        Annotated[
            ToolDefinition | CustomTool,
            PlainValidator(_one_of(custom=CustomTool), ToolDefinition | CustomTool),
        ]
    ] = Field(max_length=MAX_TOOLS)


class ToolSearch(WireObject):
    """A search that the client runs over its own tools. The results come back in a `tool_search_output`."""

    type: Literal["tool_search"]
    execution: Literal["client"]
    description: str = ""
    parameters: dict[str, Any]


class WebSearch(WireObject):
    """Accepted because Codex always declares it. No tool is hosted, so the model is not told of it."""

    type: str = "web_search"


_Tool = ToolDefinition | CustomTool | Namespace | ToolSearch | WebSearch
_WEB_SEARCHES = dict.fromkeys(("web_search", "web_search_preview", "web_search_2025_08_26"), WebSearch)
ResponseTool = Annotated[
    _Tool,
    PlainValidator(
        _one_of(custom=CustomTool, namespace=Namespace, tool_search=ToolSearch, **_WEB_SEARCHES), _Tool
    ),
]


class ResponseFunction(FunctionDefinition):
    """Any Responses tool, as a function. `name` includes the namespace."""

    own_name: str
    namespace: str | None
    format: InputFormat | None
    """The input format of a custom tool, or else None."""
    is_tool_search: bool = False

    @property
    def strings(self) -> Regex | GrammarText | None:
        if not self.format or self.format.definition is None:
            return None
        return (Regex if self.format.syntax == "regex" else GrammarText)(self.format.definition)

    @property
    def place(self) -> tuple[str | None, str]:
        return self.namespace, self.own_name


def functions_of(tool: _Tool, namespace: Namespace | None = None) -> Iterator[ResponseFunction]:
    if isinstance(tool, Namespace):
        yield from (function for each in tool.tools for function in functions_of(each, tool))
        return
    if isinstance(tool, WebSearch):
        return
    if isinstance(tool, ToolSearch):
        fields = tool.model_dump(include={"description", "parameters"})
        yield ResponseFunction.model_construct(
            name=TOOL_SEARCH, own_name=TOOL_SEARCH, namespace=None, format=None, is_tool_search=True, **fields
        )
        return
    own, form = (tool, tool.format) if isinstance(tool, CustomTool) else (tool.function, None)
    said = [namespace.description if namespace else "", own.description]
    if form and form.definition:
        said.append(f"Its `{INPUT}` must match this {form.syntax} grammar:\n{form.definition}")
    yield ResponseFunction.model_construct(
        name=qualified(namespace.name if namespace else None, own.name),
        description="\n".join(filter(None, said)),
        parameters=own.parameters if isinstance(own, FunctionDefinition) else _ONE_TEXT,
        own_name=own.name,
        namespace=namespace.name if namespace else None,
        format=form,
    )


def echoed_choice(function: ResponseFunction) -> Json:
    named = {"type": "custom" if function.format else "function", "name": function.own_name}
    return named | ({"namespace": function.namespace} if function.namespace else {})


def echoed(tool: _Tool) -> Json:
    match tool:
        case ToolDefinition():
            return {"type": "function", **tool.function.model_dump()}
        case Namespace():
            return tool.model_dump(exclude={"tools"}) | {"tools": list(map(echoed, tool.tools))}
    return tool.model_dump(exclude_none=True)


class InputReader:
    """Takes a custom tool's text out of its function's arguments, as they arrive."""

    def __init__(self) -> None:
        self._unread = ""
        self._has_begun = False

    def feed(self, arguments: str) -> str:
        self._unread += arguments
        if not self._has_begun and (head := _UP_TO_THE_INPUT.match(self._unread)):
            self._has_begun, self._unread = True, self._unread[head.end() :]
        if not (self._has_begun and (whole := _WHOLE_CHARACTERS.match(self._unread))):
            return ""
        self._unread = self._unread[whole.end() :]
        return str(json.loads(f'"{whole[0]}"'))
