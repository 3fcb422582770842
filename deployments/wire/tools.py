"""A request's tools and its choice among them. Chat nests these objects, and Responses need not."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from deployments.dialect.message import Function
from deployments.wire.body import Json, compact_json, parse_nested_json
from deployments.wire.constraint_fields import ConstrainedRequest, SchemaValue
from deployments.wire.validation import WireObject
from grammar_cache.constraint import (
    CallFormat,
    Constraint,
    FreeText,
    GrammarText,
    KeyOrder,
    Regex,
    Schema,
    Tool,
    ToolCalls,
)
from grammar_cache.errors import join_pointer
from grammar_cache.request_errors import bad_request

MAX_TOOLS = 512

ToolName = Annotated[str, Field(pattern=r"^[\w.:/-]{1,128}$")]

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_SOUNDS_LIKE_PARAMETERS = re.compile(
    r"par[ae]m|^args|argument|properties|^required$|^inputs?$|^(input|json)?_?schema$", re.IGNORECASE
)


def qualified(namespace: str | None, name: str) -> str:
    """The name by which the model calls a tool."""
    return f"{namespace}.{name}" if namespace else name


def _refuse_stray_schema(keys: Iterable[str]) -> None:
    for key in filter(_SOUNDS_LIKE_PARAMETERS.search, keys):
        raise ValueError(f"`{key[:100]}` has no meaning here. A tool's schema is its function's `parameters`")


def _include_the_model(callers: list[str]) -> list[str]:
    if "direct" not in callers:
        raise ValueError('It must include "direct": no code is run here, so only the model can call a tool')
    return callers


class CalledDirectly(WireObject):
    allowed_callers: Annotated[list[str], AfterValidator(_include_the_model)] = Field(
        default=["direct"], exclude=True
    )


class FunctionDefinition(CalledDirectly):
    name: ToolName
    description: str = ""
    parameters: SchemaValue = None
    strict: bool | None = None
    """Ignored: every call is strict."""

    @model_validator(mode="before")
    @classmethod
    def _has_no_stray_schema(cls, function: Any) -> Any:
        _refuse_stray_schema(function.keys() - {"parameters"} if isinstance(function, dict) else ())
        return function

    @property
    def strings(self) -> Regex | GrammarText | None:
        return None

    @property
    def place(self) -> tuple[str | None, str]:
        """The function's namespace, and its name within that."""
        return None, self.name

    def shown(self) -> Function:
        param = f"tools.{self.name}.parameters"
        schema = self.parameters
        if isinstance(schema, str):
            schema = parse_nested_json(schema, param)
        if not isinstance(schema, dict | None):
            raise bad_request(f"`{param}` must be a JSON Schema of an object.", param)
        return Function(self.name, self.description, schema or _NO_ARGUMENTS)


class ToolDefinition(CalledDirectly):
    type: Literal["function"] = "function"
    function: FunctionDefinition

    @model_validator(mode="before")
    @classmethod
    def _nested(cls, tool: Any) -> Any:
        if not isinstance(tool, dict):
            return tool
        if (kind := tool.get("type") or "function") != "function":
            raise ValueError(
                f"Tools of the type {kind!r:.100} are not supported here. Tools are not hosted, and "
                "`custom` and `namespace` ones are for /v1/responses"
            )
        if "function" not in tool:
            return {"function": tool}
        _refuse_stray_schema(tool)
        return tool


class ToolChoice(WireObject):
    mode: Literal["none", "auto", "required", "named"]
    tools: list[ToolDefinition] | None = Field(default=None, max_length=MAX_TOOLS)
    """The tools that may be called. Only their names are read. None allows all."""

    @property
    def names(self) -> list[str]:
        return [tool.function.name for tool in self.tools or ()]


def _by_name(tools: list[Any]) -> list[Any]:
    """Reads every kind of tool in a `tool_choice` as a function, since only the names matter."""

    def as_function(tool: Any) -> Any:
        match tool:
            case {"name": str(name), "namespace": str(namespace)}:
                return {"name": qualified(namespace, name)}
            case {"type": "custom" | "namespace"}:
                return {**tool, "type": "function"}
        return tool

    return list(map(as_function, tools))


def _as_tool_choice(choice: object) -> Json:
    match choice:
        case "none" | "auto" | "required":
            return {"mode": choice}
        case {"type": "function" | "custom"}:
            return {"mode": "named", "tools": _by_name([choice])}
        case {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [*tools]},
        }:
            return {"mode": mode, "tools": _by_name(tools)}
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": [*tools]}:
            return {"mode": mode, "tools": _by_name(tools)}
    raise ValueError('Input should be "none", "auto", "required", a function, or `allowed_tools` with a mode')


def _chosen_by(names: list[str], functions: Sequence[FunctionDefinition]) -> set[str]:
    """Resolves the names in `tool_choice`.

    A full name wins over a short one, so a similar name lets no tool in.
    """
    whole, chosen = {function.name for function in functions}, set[str]()
    by_namespace, by_short_name = defaultdict(list), defaultdict(list)
    for function in functions:
        namespace, short_name = function.place
        by_namespace[namespace].append(function.name)
        by_short_name[short_name].append(function.name)
    for name in names:
        readings = [each for each in (whole & {name}, by_namespace[name]) if each]
        readings = readings or [[each] for each in by_short_name[name]]
        if len(readings) != 1:
            problem = "could be several of" if readings else "is not in"
            raise bad_request(f"`tool_choice` names {name!r}, which {problem} `tools`.", "tool_choice")
        chosen.update(*readings)
    return chosen


class ToolFields(ConstrainedRequest):
    tools: list[ToolDefinition] = Field(default=[], max_length=MAX_TOOLS)
    tool_choice: Annotated[
        ToolChoice, BeforeValidator(_as_tool_choice, json_schema_input_type=str | Json)
    ] = ToolChoice(mode="auto")
    parallel_tool_calls: bool = True

    @model_validator(mode="after")
    def _choice_fits_the_tools(self) -> Self:
        if len(functions := self.functions()) > MAX_TOOLS:
            raise bad_request(f"There are more than {MAX_TOOLS} tools.", "tools")
        counts = Counter(function.name for function in functions)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise bad_request(f"Two tools are named {repeated[0]!r}.", "tools")
        _chosen_by(self.tool_choice.names, functions)
        if self.tool_choice.mode == "required" and not self._callable():
            raise bad_request("`tool_choice` requires a call, but there is no tool to call.", "tool_choice")
        return self

    @property
    def has_tools(self) -> bool:
        return bool(self.tools)

    def functions(self) -> Sequence[FunctionDefinition]:
        return [tool.function for tool in self.tools]

    def shown_tools(self) -> list[Function]:
        """All tools, so that narrowing `tool_choice` keeps the prefix cached. Empty if none may be called."""
        return [function.shown() for function in self.functions()] if self._callable() else []

    def with_calls(
        self, answer: Constraint | None, call_format: CallFormat, key_order: KeyOrder | None = None
    ) -> Constraint | None:
        """The request's whole constraint. `answer` is the constraint on an answer that calls no tool."""
        tools = tuple(self._tool(function, key_order or "any") for function in self._callable())
        if not tools:
            return answer
        if not isinstance(answer, Schema | None):
            message = "Tools go with a JSON Schema or with free text, not with a regex, choice or grammar."
            raise bad_request(message, "tools", "conflicting_constraints")
        mode = self.tool_choice.mode
        is_parallel = self.parallel_tool_calls and mode != "named"
        return ToolCalls(tools, call_format, is_parallel, (answer or FreeText()) if mode == "auto" else None)

    def _callable(self) -> Sequence[FunctionDefinition]:
        choice, functions = self.tool_choice, self.functions()
        if choice.tools is None:
            return [] if choice.mode == "none" else functions
        chosen = _chosen_by(choice.names, functions)
        return [function for function in functions if function.name in chosen]

    def _tool(self, function: FunctionDefinition, key_order: KeyOrder) -> Tool:
        schema = Schema(
            compact_json(function.shown().parameters, "tools"),
            pointer=join_pointer("/tools", function.name),
            objects_only=True,
            **self.structured_outputs.for_json(key_order),
        )
        return Tool(function.name, schema, function.strings)
