"""Reads replies as the OpenAI SDK does."""

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.deployments.conversations.tools import TOOLS


def gist(choice):
    calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
    return choice.message.content or None, calls, choice.finish_reason


def chat(stage, script, **fields):
    """Content, calls and the finish reason, once the OpenAI SDK has read the same from the stream."""
    whole, chunks = stage.run(script, **{"tools": TOOLS, "reasoning_effort": "none"} | fields)
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    [choice], [streamed] = (
        ChatCompletion.model_validate(whole).choices,
        state.current_completion_snapshot.choices,
    )
    assert gist(streamed) == gist(choice)
    return *gist(choice), choice.model_extra.get("constraint_status")
