"""The checks that need no server. tests/e2e/test_docs.py runs the examples."""

import re

import pytest
import yaml

from deployments.config import AppConfig
from tests.docs.pages import PAGES, ROOT, blocks, pages_with


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_the_configs_are_valid(page):
    for config in map(yaml.safe_load, blocks(page, "yaml")):
        AppConfig.model_validate(config["applications"][0]["args"] if "applications" in config else config)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
