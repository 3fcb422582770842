from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from deployments.wire.chat import ChatReply, ChatRequest
from deployments.wire.completions import CompletionReply, CompletionRequest
from replicas.events import Content, Finish, TokenLogprob

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "n": 2, "logprobs": True}


def content(choice, *tokens):
    logprobs = tuple(TokenLogprob(token, -1.0, (TokenLogprob(b"?", -2.0),)) for token in tokens)
    return Content(choice, b"".join(tokens).decode(), (0,) * len(tokens), logprobs)


# The second choice starts and ends first, and "é" takes two tokens.
BATCHES = [
    [content(1, b"no"), Finish(1, "stop", "satisfied", 2, 16)],
    [content(0, b"caf"), content(0, b"\xc3", b"\xa9")],
    [content(0, b"!"), Finish(0, "length", "truncated", 4, 0)],
]
EVENTS = [event for batch in BATCHES for event in batch]


def chat_reply(**fields):
    return ChatReply(ChatRequest.parse(CHAT | fields), "id", [20])


def chunks_of(reply):
    return [chunk for batch in BATCHES for chunk in reply.chunks(batch)]


def test_a_whole_chat_reply():
    reply = ChatCompletion.model_validate(chat_reply().whole(EVENTS))
    assert [(c.message.content, c.finish_reason, c.constraint_status) for c in reply.choices] == [
        ("café!", "length", "truncated"),
        ("no", "stop", "satisfied"),
    ]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (20, 6, 26)
    assert reply.choices[0].logprobs.content[1].bytes == [0xC3]


def test_the_sdk_rebuilds_the_whole_reply_from_the_chunks():
    state = ChatCompletionStreamState()
    for chunk in chunks_of(chat_reply()):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    rebuilt = state.current_completion_snapshot
    whole = ChatCompletion.model_validate(chat_reply().whole(EVENTS))

    assert rebuilt.usage == whole.usage
    for streamed, choice in zip(rebuilt.choices, whole.choices, strict=True):
        assert (streamed.message.role, streamed.message.content) == ("assistant", choice.message.content)
        assert streamed.message.constraint_status == choice.constraint_status
        assert streamed.logprobs.model_dump() == choice.logprobs.model_dump()


def test_include_usage_puts_the_usage_in_a_chunk_of_its_own():
    *others, last = chunks_of(chat_reply(stream_options={"include_usage": True}))
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 26)
    assert not any("usage" in chunk for chunk in others)


def test_a_free_answer_has_no_status():
    [choice] = chat_reply(n=1).whole([Finish(0, "stop", None, 1, 0)])["choices"]
    assert "constraint_status" not in choice


def test_completion_offsets_count_characters_whole_or_streamed():
    request = CompletionRequest.parse({"model": "m", "prompt": ["a", "b"], "logprobs": 1})
    whole = Completion.model_validate(CompletionReply(request, "id", [1, 1]).whole(EVENTS))
    streamed = [chunk["choices"][0] for chunk in chunks_of(CompletionReply(request, "id", [1, 1]))]

    assert whole.choices[0].logprobs.text_offset == [0, 3, 4, 4]
    assert [c["logprobs"]["text_offset"] for c in streamed if c["index"] == 0] == [[0, 3, 4], [4]]
    assert whole.usage.prompt_tokens_details.cached_tokens == 16
