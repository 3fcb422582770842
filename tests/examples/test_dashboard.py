import json
import re
from pathlib import Path

from deployments.observability.metrics import Metrics
from deployments.observability.scrape import SERVE_METRICS, merged
from tests.compatibility.interface import metric_names

DASHBOARD = Path(__file__).parents[2] / "examples/grafana_dashboard.json"
SUFFIXES = {"Counter": "_total", "Gauge": "", "Histogram": "_bucket"}


def test_the_dashboard_shows_each_of_our_metrics_and_none_that_is_not_served():
    ours = {f"ray_{name}{SUFFIXES[kind]}" for kind, name in map(str.split, metric_names(Metrics))}
    ours |= set(re.findall(r"ray_\w+", merged({}, "any").decode()))
    queries = [
        target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
    ]
    assert set(re.findall(r"ray_\w+", " ".join(queries))) - set(SERVE_METRICS) == ours
