import json

import jsonschema
import pytest

from grammar_cache.request_errors import GramserveError
from tests.e2e.bodies import WEATHER, chat


def test_a_handle_gives_the_routes_dicts(handle, http):
    body = chat(guided_json=WEATHER)
    ours = handle.chat.remote(body).result()
    theirs = http.post("/v1/chat/completions", json=body).json()
    chunks = list(handle.options(stream=True).chat_stream.remote(body))

    content = ours["choices"][0]["message"]["content"]
    jsonschema.validate(json.loads(content), WEATHER)
    assert ours.keys() == theirs.keys() and ours["choices"] == theirs["choices"]
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == content
    assert handle.check.remote(body).result() == http.post("/v1/constraints/check", json=body).json()


def test_completions(handle):
    body = {"model": "smol", "prompt": "Is ice cold?", "guided_choice": ["yes"]}
    assert handle.complete.remote(body).result()["choices"][0]["text"] == "yes"
    chunks = handle.options(stream=True).complete_stream.remote(body)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "yes"


@pytest.mark.parametrize("body", [chat(model="other"), chat(n=0), chat(regex="(")])
def test_errors_cross_with_the_routes_status_and_body(handle, http, body):
    reply = http.post("/v1/chat/completions", json=body)
    with pytest.raises(GramserveError) as whole:
        handle.chat.remote(body).result()
    with pytest.raises(GramserveError) as streamed:
        next(handle.options(stream=True).chat_stream.remote(body))
    for caught in whole, streamed:
        assert (caught.value.status, caught.value.body) == (reply.status_code, reply.json())
