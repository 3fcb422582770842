"""`released.txt` is what the first release's user docs showed. A line leaves it only with an upgrade step."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from deployments.config import AppConfig
from deployments.ingress.http import HttpIngress
from deployments.observability.metrics import Metrics
from tests.compatibility.interface import interface

RELEASED = set(Path(__file__).with_name("released.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def today():
    return interface(HttpIngress.__serve_build_asgi_app__(Mock()), AppConfig, HttpIngress, Metrics)


def test_all_that_was_released_is_still_there(today):
    assert sorted(line for line in RELEASED - today if not line.endswith(" is required")) == []


def test_nothing_has_become_required_in_a_released_object(today):
    objects = {line.split()[0].rpartition(".")[0] for line in RELEASED}
    # A new `type` of object may need what it likes.
    rules = (line.partition(" if ") for line in today if " is required" in line)
    required = [line for line, _, kind in rules if line not in RELEASED and (not kind or kind in RELEASED)]
    assert [line for line in required if line.split()[0].rpartition(".")[0] in objects] == []
