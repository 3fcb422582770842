import json
from unittest.mock import Mock

import pytest

from deployments.ingress import request_log
from deployments.ingress.deployment import Ingress
from grammar_cache.request_errors import bad_request
from replicas.events import Content, Finish


@pytest.mark.parametrize("log_prompts", [False, True])
def test_a_prompt_is_logged_only_by_the_setting_and_stays_on_one_line(monkeypatch, log_prompts):
    monkeypatch.setattr(request_log, "logger", logger := Mock())
    prompt, model = "One\ntwo\u2028\x1b[31m", Mock()
    model.planner.text_of.return_value = prompt
    with pytest.raises(Exception, match="quotes"), request_log.logged("chat", Mock()) as record:
        Ingress._note_prompts(Mock(_log_prompts=log_prompts), record, model, [[1, 2]])
        raise bad_request("This quotes the caller.")
    text = logger.info.call_args.args[1]
    line = json.loads(text)
    assert text.isprintable() and "quotes" not in text
    assert (line["status"], line["prompt_tokens"], line.get("prompts")) == (
        400,
        2,
        [prompt] if log_prompts else None,
    )


async def test_a_refusal_before_the_ingresss_method_has_its_line(monkeypatch, serving):
    monkeypatch.setattr(request_log, "logger", logger := Mock())
    _, _, http = serving(key="k")
    for key, body in [("wrong", "{}"), ("k", "{"), ("k", "{}")]:
        await http.post("/v1/chat/completions", content=body, headers={"X-API-Key": key})
    lines = [json.loads(call.args[1]) for call in logger.info.call_args_list]
    assert [(line["method"], line["code"]) for line in lines] == [
        ("chat", "invalid_api_key"),
        ("chat", "invalid_json"),
    ]
    assert (await http.get("/v1/messages/batches")).json()["error"]["type"] == "not_found_error"


def test_the_tokens_of_a_choice_that_never_ended_are_counted():
    (record := request_log.RequestRecord()).note(
        [Content(0, "ab", (1, 2)), Content(1, "a", (1,)), Finish(1, "stop", None, 5, 0)]
    )
    assert record.to_json()["completion_tokens"] == 7
