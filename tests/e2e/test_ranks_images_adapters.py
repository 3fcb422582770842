"""One tiny vision model, in two ranks and with an adapter."""

import base64
import io
import json
import random
import subprocess

import jsonschema
import openai
import pytest
from PIL import Image

from tests.e2e.bodies import WEATHER, chat, looking
from tests.e2e.server import API_KEY, COMMAND
from tests.replicas.images.models import picture

CHAT = "/v1/chat/completions"


def test_the_image_and_the_adapter_each_change_the_answer_over_http_and_the_handle(http, handle):
    bodies = [
        looking(*each, guided_json=WEATHER, fields=True, cache_salt="unseen")
        for each in (("eyes", 0), ("eyes", 1), ("tuned", 0))
    ]
    replies = [http.post(CHAT, json=body).raise_for_status().json() for body in bodies]
    choices = [reply["choices"][0] for reply in replies]
    for choice in choices:
        jsonschema.validate(json.loads(choice["message"]["content"]), WEATHER)
    assert len({choice["fields"][0]["alternatives"][0]["probability"] for choice in choices}) == 3
    again = handle.chat.remote(bodies[2]).result()
    assert (again["model"], again["choices"][0]["message"]) == ("tuned", choices[2]["message"])
    usages = [reply["usage"] for reply in (*replies, again)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] > 0 for usage in usages] == [False] * 3 + [True]
    without = http.post("/tokenize", json=chat("Weather?", model="eyes", guided_json=WEATHER)).json()["count"]
    assert usages[0]["prompt_tokens"] == without + 17


def test_an_image_larger_than_a_default_grpc_message_passes(client):
    file = io.BytesIO()
    Image.frombytes("RGB", (1400, 1400), random.Random(0).randbytes(3 * 1400**2)).save(file, "PNG")
    assert file.tell() > 5 << 20
    body = looking("eyes") | {"max_tokens": 1}
    body["messages"][0]["content"][0]["image_url"]["url"] = (
        f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    )
    assert client.chat.completions.create(**body).usage.completion_tokens == 1


def test_a_decision_sees_its_image(client):
    def probability(seed):
        image = {
            "type": "input_image",
            "image_url": looking("", seed)["messages"][0]["content"][0]["image_url"]["url"],
        }
        questions = [
            {"type": "choice", "instructions": "Which?", "choices": [{"value": "a"}, {"value": "b"}]}
        ]
        decision = client.decisions.create(
            model="tuned", input=[{"role": "user", "content": [image]}], questions=questions
        )
        return decision.answers[0].confidence

    assert probability(0) != pytest.approx(probability(1), abs=1e-4)


def test_an_adapter_is_listed_and_a_path_or_an_image_for_a_text_model_is_refused(server, client):
    *_, eyes = server.config["applications"][0]["args"]["models"]
    assert (client.models.retrieve("tuned").parent, client.models.retrieve("eyes").max_images) == ("eyes", 8)
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(**chat(model=eyes["adapters"]["tuned"]))
    with pytest.raises(openai.BadRequestError, match="takes no images"):
        client.chat.completions.create(**looking("smol"))


def test_a_batch_job_labels_images_and_pdfs(server, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    for name in ("a.jpg", "b.pdf", "c.png"):
        picture(0).save(scans / name)
    (scans / "c.png").write_bytes((scans / "c.png").read_bytes()[:-60])
    # A PDF is read in windows, which may hold nothing.
    (tmp_path / "schema.json").write_text(json.dumps(WEATHER | {"required": []}))
    flags = ["--schema", "schema.json", "--prompt", "Weather?", "-o", "out.jsonl", "--model", "tuned"]
    command = [COMMAND, "batch", scans, *flags, "--url", server.url, "--api-key", API_KEY]
    assert subprocess.call(command, cwd=tmp_path) == 3
    rows = {row["id"]: row for row in map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())}
    assert (rows["a.jpg"]["status"], rows["b.pdf"]["status"], "damaged" in rows["c.png"]["error"]) == (
        "satisfied",
        "satisfied",
        True,
    )
