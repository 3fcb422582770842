import json
import re
from base64 import b64encode
from pathlib import Path

import pytest
import tiktoken
from tokenizers import Tokenizer, normalizers
from transformers import DeepseekV3Config

from deployments.config import ModelConfig
from deployments.model.reading import read_chat_tokenizer, read_model_spec
from grammar_cache.tokens.kimi import PIECES
from grammar_cache.tokens.loading import load_vocabulary
from grammar_cache.tokens.pretrained import read_config, read_tokenizer
from replicas.model.checkpoints.files import model_folder
from tests.conftest import TEST_MODEL
from tests.replicas.families import save_family


@pytest.fixture(autouse=True)
def nothing_is_asked(monkeypatch):
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "n")
    yield
    assert not asked


def change(file, **settings):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | settings))


def test_smollm2_keeps_the_spaces_before_a_number_together():
    tokenizer = read_chat_tokenizer(read_model_spec(ModelConfig(id=TEST_MODEL)))
    assert tokenizer.tokenize("Total:   1299") == ["Total", ":", "ĠĠĠ", "1", "2", "9", "9"]


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizer", "GemmaTokenizer"])
def test_no_class_overrides_the_file(tmp_path, name):
    save_family("plain", tmp_path)
    own = Tokenizer.from_file(file := str(tmp_path / "tokenizer.json"))
    own.normalizer = normalizers.Lowercase()
    expected = own.encode("Total:   1299").ids
    own.enable_truncation(2)
    own.save(file)
    change(tmp_path / "tokenizer_config.json", tokenizer_class=name)
    assert read_tokenizer(str(tmp_path)).backend_tokenizer.encode("Total:   1299").ids == expected


def test_special_tokens_that_only_the_class_names_are_kept(tmp_path):
    (tmp_path / "tokenizer.json").symlink_to(Path(model_folder(TEST_MODEL), "tokenizer.json"))
    change(tmp_path / "config.json", model_type="gpt2")
    assert read_tokenizer(str(tmp_path)).eos_token == "<|endoftext|>"


def test_kimi_k2_is_read_without_its_code(tmp_path):
    words = ["中", "文", "中文", "文a", "aB", "ab", "12", "123", "1234", "it", "'s", "it's"]
    pieces = [word.encode()[:end] for word in words for end in range(2, len(word.encode()) + 1)]
    ranks = {
        each: rank for rank, each in enumerate(dict.fromkeys([*(bytes([b]) for b in range(256)), *pieces]))
    }
    (tmp_path / "tiktoken.model").write_bytes(
        b"".join(b"%s %d\n" % (b64encode(t), r) for t, r in ranks.items())
    )
    end, call = len(ranks), len(ranks) + 3
    change(
        tmp_path / "tokenizer_config.json",
        auto_map={"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        tokenizer_class="TikTokenTokenizer",
        eos_token="[EOS]",
        added_tokens_decoder={
            end: {"content": "[EOS]", "special": True},
            call: {"content": "<|tool_call_begin|>", "special": False},
        },
    )
    yarn = {"type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "mscale_all_dim": 1.0}
    own_code = {"AutoConfig": "configuration_deepseek.DeepseekV3Config"}
    shape = {"vocab_size": call + 1, "eos_token_id": end, "max_position_embeddings": 131072}
    change(tmp_path / "config.json", model_type="kimi_k2", auto_map=own_code, rope_scaling=yarn, **shape)

    config = read_config(str(tmp_path))
    assert (type(config), config.model_type) == (DeepseekV3Config, "deepseek_v3")
    tokenizer, text = (
        read_chat_tokenizer(read_model_spec(ModelConfig(id=str(tmp_path)))),
        "中文ab aB\n1234 it's",
    )
    assert tokenizer.encode(text) == tiktoken.Encoding(
        "", pat_str=PIECES, mergeable_ranks=ranks, special_tokens={}
    ).encode(text)
    assert [len(tokenizer.encode(each)) for each in ("文a", "aB", "ab", "1234", "it's")] == [2, 2, 1, 2, 1]
    assert tokenizer.encode("<|tool_call_begin|>[EOS]") == [call, end]
    vocabulary = load_vocabulary(str(tmp_path), ())
    assert (vocabulary.eos_ids, vocabulary.tokens[call]) == ((end,), b"<|tool_call_begin|>")


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["novel.Tokenizer", None]}}),
    ],
)
def test_a_model_that_needs_its_own_code_is_refused(tmp_path, file, settings):
    Path(save_family("plain", tmp_path), "tokenizer.json").unlink()
    change(tmp_path / file, **settings)
    with pytest.raises(ValueError, match="never run"):
        read_model_spec(ModelConfig(id=str(tmp_path)))


def test_nothing_calls_an_auto_class_that_could_ask(pytestconfig):
    packages = ("gramserve", "deployments", "replicas", "grammar_cache")
    source = "".join(
        file.read_text() for each in packages for file in (pytestconfig.rootpath / each).rglob("*.py")
    )
    assert (calls := re.findall(r"Auto\w+\.from_pretrained\([^)]*\)", source))
    assert [call for call in calls if "trust_remote_code=False" not in call] == []
