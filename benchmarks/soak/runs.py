"""The soak runs. Each returns rows of figures."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count, takewhile
from statistics import fmean
from typing import Any

import psutil

from benchmarks.report import Row
from benchmarks.soak.cluster import SoakCluster
from benchmarks.soak.traffic import Result, connect, ordinary, p95, send, send_all

CLIENTS = 16


def _row(name: str, results: list[Result]) -> Row:
    return {
        "run": name,
        "requests": len(results),
        "p95 s": p95(results),
        **Counter(r.outcome for r in results),
    }


async def _until(condition: Callable[[], bool]) -> None:
    while not await asyncio.to_thread(condition):
        await asyncio.sleep(1)


async def faults(cluster: SoakCluster, requests: int) -> list[Row]:
    """Each strike kills some of: a model replica, a compiler, an ingress, a worker node. The first kills all.

    The next comes once the cluster has healed, and has answered a random number of requests. Only requests
    that were lost with an ingress, and so got no reply of gramserve's, are sent again.
    """
    rng, kills, sent = random.Random(0), Counter[str](), 0
    victims = {
        "model replicas": lambda: rng.choice(cluster.processes("model")).kill(),
        "compilers": lambda: rng.choice(cluster.processes("compilers")).kill(),
        "ingresses": lambda: rng.choice(cluster.processes("ingress")).kill(),
        "nodes": cluster.replace_a_worker_node,
    }

    def bodies() -> Iterator[dict[str, Any]]:
        nonlocal sent
        for sent in range(requests):
            yield ordinary(sent, schemas=requests // 2)

    async def strike() -> None:
        names, due = list(victims), CLIENTS
        while True:
            while sent < due:
                await asyncio.sleep(0.05)
            for name in names:
                victims[name]()  # Ray starts a node only from the main thread
                kills[f"{name} killed"] += 1
            await _until(lambda: not cluster.is_whole())
            await _until(cluster.is_whole)
            names = [name for name in victims if rng.random() < 0.5] or ["model replicas"]
            due = sent + rng.randint(4 * CLIENTS, 16 * CLIENTS)

    async with asyncio.TaskGroup() as tasks:
        striker = tasks.create_task(strike())
        results = await send_all(cluster.url, bodies(), CLIENTS, "faults", resends=4)
        striker.cancel()
    await _until(cluster.is_whole)
    return [_row("faults", results) | {"sent again": sum(result.resends > 0 for result in results)} | kills]


async def changes(cluster: SoakCluster, requests: int, pause_s: float = 0) -> list[Row]:
    """The config changes under load, at one replica each. The model then rests at zero, and is woken.

    The model starts with a whole node's CPUs, so on one worker node only its second change has room.
    Clients that pause between requests leave the cores to the replicas that are starting.
    """
    cpus, added = cluster.model["num_cpus"], {"name": "added", "num_cpus": 0}
    resting = {"min_replicas": 0, "initial_replicas": 1, "max_replicas": 1}
    resting |= {"metrics_interval_s": 1, "look_back_period_s": 2, "downscale_delay_s": 3}
    steps = {
        "one replica each": [{}],
        "add a model": [{}, added],
        f"num_cpus to {cpus / 2:g}": [{"num_cpus": cpus / 2}, added],
        f"num_cpus to {cpus / 4:g}": [{"num_cpus": cpus / 4}, added],
        "remove a model": [{"num_cpus": cpus / 4}],
    }
    rows = [
        await _change(cluster, name, models, min(requests, CLIENTS), pause_s)
        for name, models in steps.items()
    ]

    await asyncio.to_thread(_deploy_lone, cluster, [{"num_cpus": cpus / 4, "autoscaling_config": resting}])
    await _until(lambda: not cluster.processes("model"))
    async with connect(cluster.url) as http:
        health = (await http.get("/health")).status_code
    woken = await send_all(cluster.url, map(ordinary, range(requests)), CLIENTS, "from zero")
    return [*rows, _row("from zero", woken) | {"health": str(health)}]


def _deploy_lone(cluster: SoakCluster, models: list[dict[str, Any]]) -> None:
    cluster.deploy(*models, ingress={"autoscaling_config": {"max_replicas": 1}})


async def _change(
    cluster: SoakCluster, name: str, models: list[dict[str, Any]], clients: int, pause_s: float
) -> Row:
    """The row names the deployments that got a new replica, and every status that /health had."""

    async def apply() -> None:
        await asyncio.to_thread(_deploy_lone, cluster, models)
        await _until(cluster.is_whole)

    async def watch_health() -> set[int]:
        """/health lags by up to a second. This waits for its 200, or the next change would get the 503."""
        statuses: list[int] = []
        async with connect(cluster.url) as http:
            while not (update.done() and statuses[-1:] == [200]):
                statuses.append((await http.get("/health")).status_code)
                await asyncio.sleep(0.5)
        return set(statuses)

    before = {each: set(cluster.processes(each)) for each in cluster.deployments()}
    update = asyncio.create_task(apply())
    bodies = (ordinary(n, schemas=10**9) for n in takewhile(lambda _: not update.done(), count()))
    results, statuses, _ = await asyncio.gather(
        send_all(cluster.url, bodies, clients, name, pause_s=pause_s), watch_health(), update
    )
    restarted = [each for each, old in before.items() if set(cluster.processes(each)) - old]
    return _row(name, results) | {
        "restarted": ", ".join(restarted) or "nothing",
        "health": ", ".join(map(str, sorted(statuses))),
    }


def _hostile_constraints() -> Iterator[dict[str, Any]]:
    """Yields distinct constraints, so that no cache or quarantine helps."""
    for n in count():
        chain = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(10_000)} | {"d10000": {"const": n}}
        patterns = {f"p{i}": {"type": "string", "pattern": f"x[xy]{{7}}{i}-{n}"} for i in range(10_000)}
        yield {"guided_json": {"$defs": chain, "$ref": "#/$defs/d0"}}
        yield {"guided_json": {"properties": patterns}}
        yield {"regex": f"((a{{1,100}}){{1,100}}){{1,100}}{n}"}
        yield {"regex": f"[xy]*x[xy]{{24}}{n}"}
        yield {"ebnf": f'root ::= "{n}" root'}


async def hostile(cluster: SoakCluster, requests: int) -> list[Row]:
    """Each ordinary request has a new schema. Four more clients send hostile ones, a second apart."""
    attacks, attacked = _hostile_constraints(), list[Result]()

    def bodies(first: int) -> Iterator[dict[str, Any]]:
        return (ordinary(number, schemas=10**9) for number in range(first, first + requests))

    async def attack() -> None:
        plain = {name: value for name, value in ordinary(0).items() if name != "guided_json"}
        async with connect(cluster.url) as http:
            for constraint in attacks:
                attacked.append(await send(http, plain | constraint))
                await asyncio.sleep(1)

    quiet = await send_all(cluster.url, bodies(10**6), 4, "quiet")
    attackers = [asyncio.create_task(attack()) for _ in range(4)]
    beside = await send_all(cluster.url, bodies(2 * 10**6), 4, "beside hostile")
    for attacker in attackers:
        attacker.cancel()
    return [_row("quiet", quiet), _row("beside hostile", beside), _row("hostile", attacked)]


async def memory(cluster: SoakCluster, requests: int) -> list[Row]:
    """Resident MiB after each fifth of the schemas."""

    def mebibytes(processes: list[psutil.Process]) -> int:
        return max(process.memory_info().rss for process in processes) >> 20

    def brief(number: int) -> dict[str, Any]:
        return ordinary(number) | {
            "guided_json": {"items": {"const": number}, "type": "array", "maxItems": 1}
        }

    rows, share = [], requests // 5
    for first in range(0, 5 * share, share):
        bodies = map(brief, range(first, first + share))
        row = _row(f"{first + share} schemas", await send_all(cluster.url, bodies, CLIENTS, "schemas"))
        row |= {name: mebibytes(cluster.processes(name)) for name in ("ingress", "compilers", "model")}
        row |= {"engine": mebibytes(cluster.engines()), "worker": mebibytes(cluster.workers())}
        children = [
            child for pool in cluster.processes("compilers") for child in pool.children(recursive=True)
        ]
        rows.append(row | {"compiler child": mebibytes(children)})
    return rows


async def routing(cluster: SoakCluster, requests: int) -> list[Row]:
    """Four clients ask four questions about each of many long documents, shuffled. It needs two replicas."""

    def question(number: int) -> dict[str, Any]:
        body, log = ordinary(number % 4), f"Log {number // 4}. " + "The tide came in and went out. " * 60
        return body | {"messages": [{"role": "system", "content": log}, *body["messages"]]}

    order, started = random.Random(0).sample(range(requests), requests), time.perf_counter()
    results = await send_all(cluster.url, map(question, order), 4, "routing")
    cached = fmean(result.cached_share for result in results)
    return [_row("routing", results) | {"seconds": time.perf_counter() - started, "prompt cached": cached}]


async def overload(cluster: SoakCluster, requests: int) -> list[Row]:
    """Measures what the server carries, and then sends at ten times that rate whatever comes back."""
    started = time.perf_counter()
    before = await send_all(cluster.url, map(ordinary, range(requests // 10)), CLIENTS, "before")
    interval = (time.perf_counter() - started) / len(before) / 10

    async def send_in_turn(number: int) -> Result:
        await asyncio.sleep(number * interval)
        return await send(http, ordinary(number))

    async with connect(cluster.url) as http:
        flood = await asyncio.gather(*map(send_in_turn, range(requests)))
    after = await send_all(cluster.url, map(ordinary, range(requests // 10)), CLIENTS, "after")
    flood_row = _row(f"{1 / interval:.0f} a second", flood) | {"refusal p95 s": p95(flood, "told to retry")}
    return [_row("before", before), flood_row, _row("after", after)]
