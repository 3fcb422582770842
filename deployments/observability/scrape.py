"""Gathers the application's metrics from every node, where Ray exports them on a port of its own."""

import asyncio
import re
from collections.abc import Iterable, Mapping

import aiohttp
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from ray import serve

from deployments.serve_compat import metrics_urls, token_headers

CONTENT_TYPE = "text/plain; version=0.0.4"

SERVE_METRICS = (
    "ray_serve_deployment_queued_queries",
    "ray_serve_deployment_replica_healthy",
    "ray_serve_deployment_replica_starts_total",
    "ray_serve_num_http_requests_total",
)
"""The metrics of Serve's own that we pass on. All of them would be a megabyte to parse."""

_WANTED_LINE = re.compile(rf"^(?:# \w+ )?(?:ray_gramserve_\w+|{'|'.join(SERVE_METRICS)})\b.*\n", re.MULTILINE)
_TIMEOUT = aiohttp.ClientTimeout(total=5)


async def scrape() -> bytes:
    urls = await asyncio.to_thread(metrics_urls)
    async with aiohttp.ClientSession(
        headers=token_headers(), timeout=_TIMEOUT, raise_for_status=True
    ) as session:
        pages = await asyncio.gather(*(_page(session, url) for url in urls.values()))
    application = serve.get_replica_context().app_name
    return await asyncio.to_thread(merged, dict(zip(urls, pages, strict=True)), application)


def merged(pages: Mapping[str, str | None], application: str) -> bytes:
    """Merges the nodes' pages, since Prometheus wants each family in one piece.

    None is a node that is down.
    """
    up = GaugeMetricFamily(
        "ray_gramserve_node_up", "Whether the node's metrics could be read", labels=["node"]
    )
    families: dict[str, Metric] = {up.name: up}
    for node, page in pages.items():
        up.add_metric([node], page is not None)
        for family in text_string_to_metric_families("".join(_WANTED_LINE.findall(page or ""))):
            into = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            into.samples += (
                sample._replace(labels={**sample.labels, "node": node})
                for sample in family.samples
                if sample.labels.get("application") == application
            )
    return generate_latest(_Gathered(families.values()))


async def _page(session: aiohttp.ClientSession, url: str) -> str | None:
    try:
        async with session.get(url) as response:
            return await response.text()
    except (aiohttp.ClientError, TimeoutError):
        return None


class _Gathered(CollectorRegistry):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families
