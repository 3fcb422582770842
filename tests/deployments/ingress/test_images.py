"""From an image in a request to its tokens in the prompt."""

import asyncio
import base64
import json
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from PIL import Image

from deployments.config import AppConfig, ModelConfig
from deployments.ingress import image_urls
from deployments.ingress.images import ImageReader
from deployments.ingress.planning import Planner
from deployments.model.reading import read_model_spec
from deployments.wire.body import MAX_BODY_BYTES, MAX_TEXT_BYTES, check_size
from deployments.wire.chat import ChatRequest
from deployments.wire.decisions import DecisionRequest
from deployments.wire.messages import MessagesRequest
from deployments.wire.responses import ResponseRequest
from grammar_cache.request_errors import GramserveError
from replicas.errors import InputError
from tests.replicas.images.models import IMAGE, picture, saved

PNG = saved(picture(0))
DATA = base64.b64encode(PNG).decode()
URL = f"data:image/png;base64,{DATA}"
TOKENS = 15


def chat(*parts, role="user", **fields):
    content = [
        {"type": "image_url", "image_url": {"url": part}} if ":" in part else {"type": "text", "text": part}
        for part in parts
    ]
    return {"messages": [{"role": role, "content": content}], **fields}


@pytest.fixture(scope="module")
def plan(vision_model):
    spec = read_model_spec(ModelConfig(id=vision_model("qwen3_vl"), max_images=2))
    reader = ImageReader(spec)
    planner = Planner(spec, reader.placeholder)

    async def planned(body, api=ChatRequest):
        request = api.parse(body)
        images = await reader.read(request.turns(), "messages")
        if api is DecisionRequest:
            return planner.decision(request, images)
        return planner.chat(request, request.constraint("refuse"), images).requests[0]

    return planned


async def test_every_api_makes_the_same_prompt(plan):
    def blocks(kind, image):
        return [
            {"role": "user", "content": [{"type": kind, "text": "A"}, image, {"type": kind, "text": "B"}]}
        ]

    items = blocks("input_text", {"type": "input_image", "image_url": URL, "detail": "auto"})
    source = {"type": "base64", "media_type": "image/jpeg", "data": DATA}
    wrapped = "data:;base64," + base64.encodebytes(PNG).decode().replace("/", "_").rstrip("=\n")
    requests = [
        await plan(chat("A", URL, "B")),
        await plan(chat("A", wrapped, "B")),
        await plan({"input": items}, ResponseRequest),
        await plan({"messages": blocks("text", {"type": "image", "source": source})}, MessagesRequest),
    ]
    assert len({(tuple(each.prompt_ids), each.images, each.quotable) for each in requests}) == 1
    assert (requests[0].prompt_ids.count(IMAGE), requests[0].quotable) == (TOKENS, ("A\nB",))
    decision = await plan(
        {"input": items, "questions": [{"type": "predicate", "instructions": "Is it?"}]}, DecisionRequest
    )
    assert (decision.prompt_ids.count(IMAGE), decision.images) == (TOKENS, requests[0].images)


async def test_a_typed_placeholder_stays_text_beside_a_tools_image(plan):
    call = {"id": "c", "function": {"name": "look", "arguments": "{}"}}
    [result] = chat(URL, role="tool")["messages"]
    turns = [
        *chat("<|image_pad|>", URL)["messages"],
        {"role": "assistant", "tool_calls": [call]},
        result | {"tool_call_id": "c"},
    ]
    request = await plan({"messages": turns, "guided_json": {"const": "<|image_pad|>"}})
    assert (request.prompt_ids.count(IMAGE), len(request.images)) == (2 * TOKENS, 2)
    assert bytes(each for each in request.prompt_ids if each < 256).count(b"<|image_pad|>") == 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (chat(URL, URL, URL), "`max_images` is 2"),
        (chat(URL, "data:image/png;base64,!!!"), "Image 2 is not valid base64"),
        (chat("data:image/png;base64,AAAA"), "Image 1 is none of"),
        (chat("file:///etc/hostname"), "needs a data URL"),
        (chat("http://127.0.0.1:9/a.png"), "image_hosts"),
        (chat(URL, role="system"), "Only the user and tools"),
        (chat(URL, truncate_prompt_tokens=9), "truncate_prompt_tokens"),
    ],
)
async def test_a_refusal_names_its_cause(plan, body, cause):
    with pytest.raises(GramserveError, match=cause):
        await plan(body)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in ("idefics3", "mistral3", "gemma3", "gemma4", "qwen3_vl")),
        ("qwen3_vl", {"max_image_pixels": 1024}),
    ],
)
async def test_an_image_that_may_not_shrink_is_refused_with_a_size_that_fits(vision_model, family, settings):
    config = ModelConfig(id=vision_model(family)).model_copy(update=settings)  # below the config's minimum
    reader = ImageReader(read_model_spec(config))

    async def read(size, oversized):
        source = {"type": "base64", "data": base64.b64encode(saved(Image.new("RGB", size))).decode()}
        image = {"type": "image", "source": source, "transformations": {"oversized_image": oversized}}
        request = MessagesRequest.parse({"messages": [{"role": "user", "content": [image]}]})
        return (await reader.read(request.turns(), "messages"))[0].file.size

    await read((600, 400), "downsize")
    with pytest.raises(GramserveError, match="Image 1 is 600 by 400") as caught:
        await read((600, 400), "error")
    width, height = map(int, re.findall(r"\d+", caught.value.message)[-2:])
    assert await read((width, height), "error") == (width, height)
    with pytest.raises(GramserveError, match="oversized_image"):
        await read((width + 2, height + 2), "error")


async def test_a_model_that_may_not_see_says_so(vision_model):
    reader = ImageReader(read_model_spec(ModelConfig(id=vision_model("qwen3_vl"), max_images=0)))
    with pytest.raises(GramserveError, match="takes no images"):
        await reader.read(ChatRequest.parse(chat(URL)).turns(), "messages")


def test_only_images_may_make_a_body_large():
    check_size(json.dumps(chat(URL + "A" * 2 * MAX_TEXT_BYTES)).encode())
    for body in (chat(URL + "A" * MAX_BODY_BYTES), chat(URL, "a " * MAX_TEXT_BYTES)):
        with pytest.raises(GramserveError, match="larger than"):
            check_size(json.dumps(body).encode())


async def test_only_listed_hosts_are_called_and_only_for_so_long_and_so_much(monkeypatch):
    monkeypatch.setattr(image_urls, "FETCH_S", 2)
    monkeypatch.setattr(image_urls, "MAX_BYTES", 2 * len(PNG))
    called, targets = [], []

    async def answer(request):
        called.append(request.host)
        targets.append(request.raw_path)
        match request.path:
            case "/moved" | "/loop" | "/away":
                raise web.HTTPFound(
                    {"/moved": "a", "/loop": "loop", "/away": str(other.make_url("/a"))}[request.path]
                )
            case "/slow":
                await asyncio.sleep(60)
            case "/missing":
                raise web.HTTPNotFound
        return web.Response(body=PNG * (3 if request.path == "/large" else 1))

    (app := web.Application()).router.add_get("/{any}", answer)
    async with TestServer(app) as listed, TestServer(app) as other:
        host = f"127.0.0.1:{listed.port}"
        hosts = AppConfig(models=[{"id": "a"}], image_hosts=[host]).image_hosts
        assert await image_urls.fetched(f"http://{host}/moved", hosts) == PNG
        await image_urls.fetched(f"http://{host}/a%2Fb%7E c?sign=x%2Fy%3D%2B+z", hosts)
        assert targets[-1] == "/a%2Fb%7E%20c?sign=x%2Fy%3D%2B+z"
        for url, cause in [
            (f"http://{host}/away", "image_hosts"),
            (f"http://{host}@127.0.0.1:{other.port}/a", "image_hosts"),
            (f"http://{host}/loop", "redirects"),
            (f"http://{host}/slow", "within 2 s"),
            (f"http://{host}/large", "bytes"),
            (f"http://{host}/missing", "404"),
        ]:
            with pytest.raises(InputError, match=cause):
                await image_urls.fetched(url, hosts)
    assert set(called) == {host}
