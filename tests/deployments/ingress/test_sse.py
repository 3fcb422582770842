import httpx2
import openai
import pytest

from deployments.ingress.failures import as_gramserve_errors
from deployments.ingress.sse import EventStreamResponse
from grammar_cache.errors import InvalidAnswerError


async def test_the_sdk_raises_an_error_that_comes_after_the_first_chunk():
    async def rest():
        with as_gramserve_errors():
            yield {"id": "second"}
            raise InvalidAnswerError

    transport = httpx2.ASGITransport(EventStreamResponse({"id": "first"}, rest()))
    client = openai.AsyncOpenAI(
        base_url="http://localhost/v1", api_key="none", http_client=httpx2.AsyncClient(transport=transport)
    )
    seen = []
    with pytest.raises(openai.APIError) as caught:
        async for chunk in await client.chat.completions.create(model="m", messages=[], stream=True):
            seen.append(chunk.id)
    assert seen == ["first", "second"]
    assert caught.value.code == "invalid_answer"
