"""No client of docs/guides/clients.md returns or runs a value that the budget changed."""

import anthropic
import instructor
import openai
import pytest
from instructor.core import IncompleteOutputException
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, ValidationError
from pydantic_ai import Agent, NativeOutput, UnexpectedModelBehavior
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.e2e.server import API_KEY

QUESTION = "Total: 1299.50"
MESSAGES = [{"role": "user", "content": QUESTION}]
BUDGET = 40


@pytest.fixture
def counting(vocabulary):
    """The model would write digits for ever. Any start of that is a valid total, once a client mends it."""
    return {"logit_bias": {str(vocabulary.tokens.index(b"1")): 50}, "temperature": 0}


class Total(BaseModel):
    total: int


def test_the_openai_sdk(client, counting):
    chat = {"model": "smol", "messages": MESSAGES, "max_tokens": BUDGET, "extra_body": counting}
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**chat, response_format=Total)
    with pytest.raises(IncompleteOutputException):
        instructor.from_openai(client).create(**chat, response_model=Total, max_retries=0)

    asked = {"model": "smol", "input": QUESTION, "max_output_tokens": BUDGET, "extra_body": counting}
    response = client.responses.parse(**asked, text_format=Total)
    assert (response.status, response.output_parsed) == ("incomplete", None)
    with (
        pytest.raises((RuntimeError, ValidationError)),
        client.responses.stream(**asked, text_format=Total) as stream,
    ):
        stream.get_final_response()


def test_the_anthropic_sdk(server, counting):
    messages = anthropic.Anthropic(base_url=server.url, api_key=API_KEY).messages
    asked = {"model": "smol", "messages": MESSAGES, "max_tokens": BUDGET, "extra_body": counting}
    message = messages.parse(**asked, output_format=Total)
    assert (message.stop_reason, message.parsed_output) == ("max_tokens", None)
    with pytest.raises(ValidationError), messages.stream(**asked, output_format=Total) as stream:
        stream.get_final_message()
    tools = [{"name": "pay", "input_schema": Total.model_json_schema()}]
    with messages.stream(**asked, tools=tools, tool_choice={"type": "any"}) as stream:
        message = stream.get_final_message()
    assert (message.stop_reason, message.content) == ("max_tokens", [])


def test_langchain(server, counting):
    llm = ChatOpenAI(
        model="smol", base_url=f"{server.url}/v1", api_key=API_KEY, max_tokens=BUDGET, extra_body=counting
    )
    chain = llm.with_structured_output(Total, method="function_calling")
    assert chain.invoke(QUESTION) is None
    assert not any(chain.stream(QUESTION))


@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel])
async def test_pydantic_ai(server, counting, api):
    model, paid = api("smol", provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key=API_KEY)), []

    def pay(total: int) -> None:
        paid.append(total)

    settings = {"max_tokens": BUDGET, "extra_body": counting}
    for output in (Total, NativeOutput(Total), pay):
        with pytest.raises(UnexpectedModelBehavior):
            await Agent(model, output_type=output, model_settings=settings, retries=0).run(QUESTION)
    with pytest.raises(UnexpectedModelBehavior):
        async with Agent(model, output_type=pay, model_settings=settings, retries=0).run_stream(
            QUESTION
        ) as run:
            await run.get_output()
    assert not paid
