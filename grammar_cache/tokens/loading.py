"""Makes a `Vocabulary` from a model's files."""

from collections.abc import Sequence

import xgrammar

from grammar_cache.tokens.pretrained import read_config, read_end_ids, read_tokenizer
from grammar_cache.tokens.vocabulary import Vocabulary

# A grammar is made of characters, so a control token needs one to stand in for it. Unicode keeps these
# noncharacters for a program's own use.
_STAND_INS = [chr(code) for code in range(0xFDD0, 0xFDF0)]


def load_vocabulary(model_id: str, markers: Sequence[str]) -> Vocabulary:
    """Loads the vocabulary of a hub model or a folder. `markers` are control tokens that a call may use."""
    tokenizer = read_tokenizer(model_id)
    config = read_config(model_id).get_text_config()
    eos_ids = read_end_ids(model_id, tokenizer)

    info = xgrammar.TokenizerInfo.from_huggingface(
        tokenizer, vocab_size=config.vocab_size, stop_token_ids=eos_ids
    )
    special_ids = [i for i, token in tokenizer.added_tokens_decoder.items() if token.special]
    controls = {
        i: str(tokenizer.convert_ids_to_tokens(i) or "")
        for i in (*special_ids, *eos_ids)
        if i < config.vocab_size
    }
    known = [marker for marker in markers if marker in controls.values()]
    stand_ins = {marker: _STAND_INS[index] for index, marker in enumerate(known)}
    tokens = tuple(
        stand_ins.get(controls[i], "").encode() if i in controls else token
        for i, token in enumerate(info.decoded_vocab)
    )
    return Vocabulary(tokens, controls, tuple(eos_ids), info.add_prefix_space)
