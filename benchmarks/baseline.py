"""What one would write without a server: `transformers.generate` with xgrammar's logits processor."""

import json
import time
from typing import Any

import torch
import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer
from xgrammar.contrib.hf import LogitsProcessor

from benchmarks.report import Ending, Reply
from benchmarks.workload import Case


class Baseline:
    def __init__(self, model_id: str, dtype: str) -> None:
        self._model: Any = AutoModelForCausalLM.from_pretrained(model_id, dtype=dtype)
        self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._tokenizer: Any = AutoTokenizer.from_pretrained(model_id)
        size = self._model.config.get_text_config().vocab_size
        self._info = xgrammar.TokenizerInfo.from_huggingface(self._tokenizer, vocab_size=size)
        self._compiler = xgrammar.GrammarCompiler(self._info)

    def answer(self, case: Case, max_tokens: int) -> Reply:
        started = time.perf_counter()
        try:
            grammar = self._compiler.compile_json_schema(json.dumps(case.schema))
        except RuntimeError:
            return Reply(case, "refused", time.perf_counter() - started)
        prompt = self._tokenizer.apply_chat_template(
            case.messages, add_generation_prompt=True, return_tensors="pt"
        )
        output = self._model.generate(
            **prompt.to(self._model.device),
            max_new_tokens=max_tokens,
            do_sample=False,
            logits_processor=[LogitsProcessor(grammar)],
        )
        token_ids = output[0, prompt["input_ids"].shape[1] :].tolist()
        text = self._tokenizer.decode(token_ids, skip_special_tokens=True)
        ending: Ending = "finished" if token_ids[-1] in self._info.stop_token_ids else "truncated"
        return Reply(case, ending, time.perf_counter() - started, text, len(token_ids))
