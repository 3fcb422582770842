import xgrammar

from grammar_cache.compile import masks
from grammar_cache.compile.lowering import lower
from grammar_cache.constraint import GrammarText
from grammar_cache.grammar.mask_grammar import mask_grammar


def test_shared_masks_are_let_go_and_a_grammar_in_use_outlives_them(vocabulary, monkeypatch):
    def load(number):
        return masks.load_masks(f'root ::= "{number}" [a-z]+', vocabulary)

    def first_mask(grammar):
        bitmask = xgrammar.allocate_token_bitmask(1, len(vocabulary.tokens))
        xgrammar.GrammarMatcher(grammar).fill_next_token_bitmask(bitmask)
        return bitmask

    monkeypatch.setattr(masks, "_GRAMMARS_BETWEEN_RENEWALS", 10)
    in_use, sizes = load(7), []
    for number in range(100, 200):
        first_mask(load(number))
        sizes.append(masks._shared_compiler(vocabulary).get_cache_size_bytes())
    assert 0 < max(sizes[80:]) < 1.5 * max(sizes[20:40])
    assert first_mask(in_use).any()
    assert first_mask(in_use).equal(first_mask(load(7)))


def test_blanks_before_a_word_run_on_into_it(byte_vocabulary):
    source = 'root ::= "a" ws name ws? "," [ ]* name\nws ::= [ \\n]+\nname ::= [a-z]+'
    grammar = lower(GrammarText(source), byte_vocabulary).grammar
    ready = masks.load_masks(mask_grammar(grammar), byte_vocabulary)
    texts = ["a b,c", "a \n b ,  c", "ab,c", "a b,\nc"]
    assert [text for text in texts if masks.new_matcher(ready).accept_string(text)] == texts[:2]
    assert mask_grammar(grammar).count("\nb") == 2
