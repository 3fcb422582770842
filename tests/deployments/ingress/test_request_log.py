import json
from unittest.mock import Mock

import pytest

from deployments.errors import bad_request
from deployments.ingress import request_log
from deployments.ingress.deployment import Ingress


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
