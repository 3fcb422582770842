"""How the ingress and the model replicas call the compiler pool."""

from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from deployments.cluster.retry import RetryPolicy
from deployments.config import RecoveryConfig
from deployments.serve_compat import detached_context
from grammar_cache.compiled import CompiledConstraint, Verdict
from grammar_cache.constraint import Constraint, Schema, cache_key


class CompilersClient:
    """The pool, for one model. Each method raises `ConstraintError` for a constraint that it refuses."""

    def __init__(self, handle: DeploymentHandle[Any], model_id: str, recovery: RecoveryConfig) -> None:
        self._handle = handle
        self._model_id = model_id
        self._retries = RetryPolicy(handle.deployment_name, recovery)

    def key(self, constraint: Constraint) -> str:
        return cache_key(self._model_id, constraint)

    async def vet(self, constraint: Constraint) -> Verdict:
        return cast(Verdict, await self._call("vet", constraint))

    async def compile(self, constraint: Constraint) -> CompiledConstraint:
        return cast(CompiledConstraint, await self._call("compile", constraint))

    async def judge(self, constraint: Constraint, samples: list[str]) -> list[bool]:
        return cast(list[bool], await self._call("judge", constraint, samples))

    async def validate(self, schema: Schema, text: str) -> bool:
        return cast(bool, await self._call("validate", schema, text))

    async def _call(self, method: str, constraint: Constraint, *args: object) -> object:
        # The pool's router hashes the session id, so a constraint always meets the replica that caches it.
        handle = self._handle.options(method_name=method, session_id=self.key(constraint))
        # Other requests may share this call, so it ends only when its last waiter does.
        return await self._retries.call(
            lambda: detached_context().run(handle.remote, self._model_id, constraint, *args)
        )
