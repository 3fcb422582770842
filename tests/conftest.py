import pytest

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def vocabulary():
    from grammar_cache.vocabulary import load_vocabulary

    return load_vocabulary(DEFAULT_MODEL)
