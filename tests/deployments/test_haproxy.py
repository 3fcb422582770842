import asyncio
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest
from ray.serve._private import haproxy as rays_haproxy
from ray.serve._private.proxy import ProxyActor
from ray.serve.config import HTTPOptions

from deployments.serve_compat import haproxy

NODES = [("head", "10.0.0.1", ""), ("worker", "10.0.0.2", "")]


def proxies_for(**http_options):
    """Each proxy that Serve would start, as its node, its class and its host."""
    started = Mock(return_value=Mock(actor_id="id"))
    manager = haproxy._ProxyStateManager(
        http_options=HTTPOptions(**http_options),
        head_node_id="head",
        cluster_node_info_cache=Mock(get_alive_nodes=lambda: NODES),
        logging_config=Mock(),
        tracing_config=Mock(),
        proxy_location="EveryNode",
        actor_proxy_wrapper_class=started,
        running_native_proxies=True,
    )
    manager._start_proxies_if_needed(manager._get_target_nodes({"head", "worker"}))
    calls = (call.kwargs for call in started.call_args_list)
    return {(each["node_id"], each["proxy_actor_class"], each["http_options"].host) for each in calls}


def test_only_haproxy_listens_on_every_interface():
    assert proxies_for(host="0.0.0.0") == {
        ("head", haproxy._MANAGER_ACTOR, "0.0.0.0"),
        ("worker", haproxy._MANAGER_ACTOR, "0.0.0.0"),
        ("head", ProxyActor, "10.0.0.1"),
    }


def test_an_api_on_loopback_stays_on_the_heads_loopback():
    assert proxies_for(host="localhost") == {
        ("head", haproxy._MANAGER_ACTOR, "localhost"),
        ("head", ProxyActor, "127.0.0.1"),
    }


@pytest.mark.parametrize("cause", ["TLS", "no binary"])
def test_serves_own_proxy_serves_where_haproxy_cannot(monkeypatch, cause):
    tls = {"ssl_certfile": "cert.pem", "ssl_keyfile": "key.pem"} if cause == "TLS" else {}
    if not tls:
        monkeypatch.setattr(rays_haproxy, "get_haproxy_binary", Mock(side_effect=FileNotFoundError))
    assert proxies_for(host="0.0.0.0", **tls) == {(node, ProxyActor, "0.0.0.0") for node, *_ in NODES}


OWNER = """
import asyncio
from deployments.serve_compat.haproxy import _end_with_this_process

async def main():
    child = await asyncio.create_subprocess_exec("sleep", "600")
    watching = asyncio.create_task(_end_with_this_process(child))
    await asyncio.sleep(0.2)
    print(child.pid, flush=True)
    await watching

asyncio.run(main())
"""


async def test_haproxy_ends_when_its_manager_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        child = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    async with asyncio.timeout(30):
        while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.02)
