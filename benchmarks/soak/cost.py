"""The CPU time that a request costs outside the engine: in the proxy, the ingress and the replicas."""

from benchmarks.load import ask_all
from benchmarks.report import Row
from benchmarks.soak.cluster import SoakCluster
from benchmarks.workload import Case

_CLIENTS = 32
_SHORT = {"max_tokens": 8, "on_max_tokens": "close"}
_STREAM_TOKENS = 64


def _flag_named(key: str) -> dict[str, object]:
    return {"type": "object", "properties": {key: {"type": "boolean"}}, "required": [key]}


async def cost(cluster: SoakCluster, requests: int) -> list[Row]:
    """CPU milliseconds for each request. Answers are short, so that idle CPU time counts for little."""

    def cpu_seconds() -> dict[str, float]:
        pool = cluster.processes("compilers")
        groups = {
            "proxy": cluster.proxies(),
            "ingress": cluster.processes("ingress"),
            "model replica": cluster.processes("model"),
            "compilers": pool,
            "compiler children": [child for each in pool for child in each.children(recursive=True)],
        }
        return {name: sum(sum(each.cpu_times()[:2]) for each in group) for name, group in groups.items()}

    chats = [[{"role": "user", "content": f"Is job {number} done?"}] for number in range(requests)]
    whole = [Case("", chat, _flag_named("done")) for chat in chats]
    streams = [Case("", chat, None, is_streamed=True) for chat in chats]
    new = [Case("", chat, _flag_named(str(number))) for number, chat in enumerate(chats)]
    kinds = (
        ("warm-up", whole[: 2 * _CLIENTS], _SHORT),
        ("whole", whole, _SHORT),
        ("streamed", streams, {"min_tokens": _STREAM_TOKENS, "max_tokens": _STREAM_TOKENS}),
        ("new schemas", new, _SHORT | {"max_tokens": 12}),
    )
    rows: list[Row] = []
    for name, cases, fields in kinds:
        before = cpu_seconds()
        replies, seconds = await ask_all(f"{cluster.url}/v1", name, cases, _CLIENTS, fields)
        answered = sum(reply.outcome in ("valid", "closed") for reply in replies)
        spent = {part: 1000 * (s - before[part]) / len(cases) for part, s in cpu_seconds().items()}
        rows.append({"run": name, "answered": answered, "a second": answered / seconds, **spent})
    return rows[1:]
