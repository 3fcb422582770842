import re
from pathlib import Path

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI

from tests.e2e.server import API_KEY

PAGE = Path(__file__).parents[2] / "docs/guides/clients.md"


def test_each_example_in_the_docs_gets_its_model(server, monkeypatch):
    monkeypatch.setenv("GRAMSERVE_URL", server.url)
    monkeypatch.setenv("GRAMSERVE_API_KEY", API_KEY)
    monkeypatch.setenv("GRAMSERVE_MODEL", "smol")
    setup, *examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    names = {"__name__": __name__}
    exec(setup, names)
    assert len(examples) >= 8
    for example in examples:
        exec(example, names)
        assert isinstance(names.pop("weather"), names["Weather"]), example


@pytest.mark.parametrize("use_responses_api", [False, True])
@pytest.mark.parametrize("streaming", [False, True])
def test_langchain_recognises_an_overflow(server, use_responses_api, streaming):
    llm = ChatOpenAI(
        model="smol",
        base_url=f"{server.url}/v1",
        api_key=API_KEY,
        use_responses_api=use_responses_api,
        streaming=streaming,
    )
    with pytest.raises(ContextOverflowError, match=r"prompt is too long: .*\d+ tokens > \d+ maximum"):
        llm.invoke("knot " * 9000)
