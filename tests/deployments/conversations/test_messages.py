"""/v1/messages, as Anthropic's SDK sends and reads it."""

import anthropic
import httpx2
import pytest
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse

from deployments.ingress.error_response import error_response
from deployments.ingress.sse import EventStreamResponse
from deployments.wire.messages import MessagesRequest
from grammar_cache.request_errors import GramserveError
from tests.deployments.conversations.tools import CLOSE, TIDE

OBAN = '{"harbour": "Oban"}'
CALL = f'<tool_call>\n{{"name": "tide", "arguments": {OBAN}}}\n</tool_call>'
TOOLS = [{"name": "tide", "input_schema": TIDE, "cache_control": {"type": "ephemeral"}}]
HI = [{"role": "user", "content": "Hi"}]
NOTE = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Ebb"}}
THINKING = {"type": "enabled", "budget_tokens": 1024}


class Tide(BaseModel):
    harbour: str


@pytest.fixture
def sdk(stage):
    """Of a model that wants to write `script`. With `failure`, its streams end in that."""

    def over(script, failure=None):
        async def rest(chunks):
            for chunk in chunks[: 2 if failure else None]:
                yield chunk
            if failure:
                raise failure

        async def app(scope, receive, send):
            request = Request(scope, receive)
            body = await request.json()
            try:
                whole, (first, *chunks) = stage("hermes").run(script, api=MessagesRequest, **body)
                response = (
                    EventStreamResponse(first, rest(chunks)) if body.get("stream") else JSONResponse(whole)
                )
            except GramserveError as error:
                response = error_response(error, scope)
            await response(scope, receive, send)

        http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app))
        return anthropic.AsyncAnthropic(base_url="http://localhost", api_key="k", http_client=http).messages

    return over


def gist(message):
    def held(block):
        return getattr(block, {"tool_use": "input"}.get(block.type, block.type))

    return (
        [(block.type, held(block)) for block in message.content],
        message.stop_reason,
        message.stop_sequence,
    )


async def create(messages, /, **fields):
    """The message, once the SDK has read the same from the stream."""
    fields = {"model": "m", "max_tokens": 400, "messages": HI} | fields
    whole = await messages.create(**fields)
    anthropic.types.Message.model_validate(whole.to_dict())
    async with messages.stream(**fields) as stream:
        streamed = await stream.get_final_message()
    assert (gist(streamed), streamed.usage) == (gist(whole), whole.usage)
    return whole


async def test_a_thought_text_and_a_call_go_out_and_come_back(sdk, stage):
    reply = await create(sdk(f"<think>Hm</think>\n\nSo.\n{CALL}"), tools=TOOLS, thinking=THINKING)
    blocks = [("thinking", "Hm"), ("text", "So."), ("tool_use", {"harbour": "Oban"})]
    assert gist(reply) == (blocks, "tool_use", None)

    result = {"type": "tool_result", "tool_use_id": reply.content[2].id, "content": "Low", "is_error": True}
    turns = [*HI, {"role": "assistant", "content": reply.content}]
    turns += [{"role": "user", "content": [result, {"type": "text", "text": "And now?"}]}]
    await create(sdk("Ok"), tools=TOOLS, messages=turns, system=[{"type": "text", "text": "Be brief."}])
    prompt = stage("hermes").tokenizer.decode(stage("hermes").request.prompt_ids)
    places = [prompt.index(each) for each in ("Be brief.", "So.", "Oban", "Error: Low", "And now?")]
    assert places == sorted(places)


async def test_an_omitted_thought_is_an_empty_block(sdk):
    reply = await create(sdk("<think>Hm</think>\n\nSo."), thinking=THINKING | {"display": "omitted"})
    assert gist(reply)[0] == [("thinking", ""), ("text", "So.")]


async def test_structured_output_is_parsed_and_has_its_fields(sdk):
    fields = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "To Oban"}]}
    reply = await sdk(OBAN).parse(**fields, output_format=Tide, extra_body={"fields": True})
    assert (reply.parsed_output, reply.constraint_status) == (Tide(harbour="Oban"), "satisfied")
    assert reply.fields[0]["source"] == {"message": 0, "start": 3, "end": 7, "text": "Oban"}


async def test_an_answer_that_was_closed_early_is_valid_and_stops_at_max_tokens(sdk):
    config = {"format": {"type": "json_schema", "schema": TIDE}}
    reply = await create(
        sdk(OBAN.replace("Oban", "Oban and on and on")), output_config=config, max_tokens=20, extra_body=CLOSE
    )
    assert (reply.stop_reason, reply.constraint_status) == ("max_tokens", "closed_early")
    Tide.model_validate_json(reply.content[0].text)


@pytest.mark.parametrize(
    ("script", "fields", "expected"),
    [
        ("ab;c", {"stop_sequences": ["x", ";"]}, ([("text", "ab")], "stop_sequence", ";")),
        ("", {}, ([("text", "")], "end_turn", None)),
        (
            " a",
            {"messages": [*HI, {"role": "assistant", "content": "Once"}]},
            ([("text", " a")], "end_turn", None),
        ),
        (
            CALL,
            {"tools": TOOLS, "tool_choice": {"type": "tool", "name": "tide"}},
            ([("tool_use", {"harbour": "Oban"})], "tool_use", None),
        ),
        (
            f"{CALL}\n{CALL.replace('Oban', 'Wick')}",
            {"tools": TOOLS, "tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            ([("tool_use", {"harbour": "Oban"})], "tool_use", None),
        ),
        (
            "<think>abcdef",
            {"extra_body": {"thinking_token_budget": 2}},
            ([("thinking", "ab"), ("text", "")], "end_turn", None),
        ),
        (
            CALL.replace("Oban", "O;ban"),
            {"tools": TOOLS, "extra_body": {"on_max_tokens": "truncate", "stop_token_ids": [ord(";")]}},
            ([("tool_use", {})], "end_turn", None),
        ),
        (
            "<think>abcdef",
            {"thinking": THINKING | {"budget_tokens": 3}},
            ([("thinking", "abc"), ("text", "")], "end_turn", None),
        ),
    ],
)
async def test_how_a_message_ends(sdk, script, fields, expected):
    assert gist(await create(sdk(script), **fields)) == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "built-in"),
        ({"tools": [{"name": "a"}]}, "tools.0.input_schema"),
        ({"messages": [{"role": "user", "content": [{"type": "search_result"}]}]}, "search_result"),
        ({"tool_choice": {"type": "tool", "name": "other"}, "tools": TOOLS}, "other"),
        ({"output_config": {"formt": {}}}, "formt"),
        ({"extra_body": {"thread": {"type": "continue"}}}, "nothing is stored"),
        ({"messages": [{"role": "user", "content": [NOTE | {"source": {"type": "base64"}}]}]}, "its data"),
        (
            {
                "messages": [*HI, {"role": "assistant", "content": "{"}],
                "output_config": {"format": {"type": "json_schema", "schema": TIDE}},
            },
            "whole answer",
        ),
        ({"extra_body": {"mcp_servers": [{}]}}, "mcp_servers"),
    ],
)
async def test_a_refusal_names_its_cause(sdk, fields, cause):
    with pytest.raises(anthropic.BadRequestError, match=cause) as caught:
        await create(sdk(""), **fields)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == (
        "error",
        "invalid_request_error",
    )


async def test_the_sdk_raises_an_error_in_a_stream(sdk):
    with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
        await create(sdk("abc", GramserveError(503, "Lost.", "too_many_resumes")))


def test_examples_and_a_results_document_reach_the_prompt(stage):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "tide", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [NOTE]}]}
    tools = [TOOLS[0] | {"input_examples": [{"harbour": "Wick"}]}]
    [request] = stage("hermes").plan(MessagesRequest, messages=[*HI, call, result], tools=tools).requests
    assert all(word in stage("hermes").tokenizer.decode(request.prompt_ids) for word in ("Wick", "Ebb"))


def test_claude_codes_billing_line_is_no_part_of_the_prompt(stage):
    def prompt(*texts):
        system = [{"type": "text", "text": text} for text in texts]
        return stage("hermes").plan(api=MessagesRequest, system=system).requests[0].prompt_ids

    assert prompt("x-anthropic-billing-header: cch=1;", "Be brief.") == prompt("Be brief.")


def test_search_results_and_tool_references_are_shown_as_text(stage):
    found = {
        "type": "search_result",
        "title": "Tides",
        "source": "a.example",
        "content": [{"text": "Ebb at 6"}],
    }
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [found, {"type": "tool_reference", "tool_name": "frost"}],
    }
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "tide", "input": {}}]}
    messages = [{"role": "user", "content": [found]}, call, {"role": "user", "content": [result]}]
    plan = stage("hermes").plan(api=MessagesRequest, messages=messages, tools=TOOLS)
    prompt = stage("hermes").tokenizer.decode(plan.requests[0].prompt_ids)
    assert (prompt.count("Tides (a.example)\nEbb at 6"), "frost" in prompt) == (2, True)


DEFERRED = [{"name": name, "input_schema": TIDE, "defer_loading": True} for name in ("moor", "refuel")]
REFERENCE = {"type": "tool_reference", "tool_name": "moor"}


def after_a_call(name, result):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": name, "input": {}}]}
    return [
        *HI,
        call,
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]},
    ]


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({}, ["tide"]),
        ({"messages": after_a_call("tide", [REFERENCE])}, ["tide", "moor"]),
        ({"messages": [{"role": "user", "content": [REFERENCE]}]}, ["tide", "moor"]),
        ({"messages": after_a_call("refuel", "Full")}, ["tide", "refuel"]),
        ({"tool_choice": {"type": "tool", "name": "moor"}}, ["tide", "moor"]),
        ({"tools": DEFERRED}, ["moor", "refuel"]),
    ],
)
def test_a_deferred_tool_is_shown_once_it_is_named(fields, shown):
    request = MessagesRequest.parse({"messages": HI, "tools": TOOLS + DEFERRED} | fields)
    assert [each.name for each in request.shown_tools()] == shown


@pytest.mark.parametrize(("result", "is_called"), [([REFERENCE], True), ("Nothing found", False)])
def test_a_deferred_tool_can_be_called_only_once_it_is_loaded(stage, result, is_called):
    body = {"messages": after_a_call("tide", result), "tools": TOOLS + DEFERRED}
    reply, _ = stage("hermes").run(CALL.replace("tide", "moor"), api=MessagesRequest, **body)
    assert any(block.get("name") == "moor" for block in reply["content"]) == is_called


def test_between_tools_thinks_nothing_and_a_task_budget_is_taken():
    output_config = {"effort": "high", "task_budget": {"type": "tokens", "total": 20_000}}
    body = {"messages": HI, "thinking": {"type": "between_tools"}, "output_config": output_config}
    assert MessagesRequest.parse(body).thinking_limit == 0


@pytest.mark.parametrize(
    ("max_tokens", "reason"), [(5, "max_tokens"), (32_000, "model_context_window_exceeded")]
)
def test_a_full_context_has_its_own_stop_reason(stage, max_tokens, reason):
    speaker = stage("bare")
    room = speaker.plan(api=MessagesRequest, max_tokens=32_000).requests[0].max_tokens
    messages = [{"role": "user", "content": "Hi" + "!" * (room - 20)}]
    reply, _ = speaker.run(
        "The quick brown fox jumps over it", api=MessagesRequest, messages=messages, max_tokens=max_tokens
    )
    assert reply["stop_reason"] == reason


@pytest.mark.parametrize("api", [{}, {"api": MessagesRequest}])
def test_an_overflow_has_the_words_and_the_counts_that_clients_look_for(stage, api):
    with pytest.raises(GramserveError, match=r"prompt is too long: \d+ tokens > \d+ maximum"):
        stage("bare").plan(messages=[{"role": "user", "content": "!" * 5000}], **api)
