"""How the ingress and the model replicas call the compiler pool."""

from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from deployments.config import RecoveryConfig
from deployments.retry import RetryPolicy
from deployments.serve_compat import detached_context
from deployments.serve_compat.transport import over_grpc
from grammar_cache.compiled import CompiledConstraint, Verdict
from grammar_cache.constraint import Constraint, Keyed, cache_key


class CompilersClient:
    """Calls the pool for one model.

    Each method raises `ConstraintError` if the pool refuses the constraint.
    """

    def __init__(self, handle: DeploymentHandle[Any], model_id: str, recovery: RecoveryConfig) -> None:
        self._handle = over_grpc(handle)
        self._model_id = model_id
        self._retries = RetryPolicy(handle.deployment_name, recovery)

    def keyed(self, constraint: Constraint) -> Keyed:
        return Keyed(cache_key(self._model_id, constraint), constraint)

    async def vet(self, keyed: Keyed) -> Verdict:
        return cast(Verdict, await self._call("vet", keyed.key, self._model_id, keyed.constraint))

    async def compile(self, keyed: Keyed) -> CompiledConstraint:
        """Raises `UnknownConstraintError` if `keyed` has only a key, and the pool no longer caches it."""
        if keyed.constraint is None:
            return cast(CompiledConstraint, await self._call("compiled", keyed.key, keyed.key))
        return cast(
            CompiledConstraint, await self._call("compile", keyed.key, self._model_id, keyed.constraint)
        )

    async def judge(self, keyed: Keyed, samples: list[str]) -> list[bool]:
        return cast(
            list[bool], await self._call("judge", keyed.key, self._model_id, keyed.constraint, samples)
        )

    async def validate(self, keyed: Keyed, text: str) -> bool:
        return cast(bool, await self._call("validate", keyed.key, self._model_id, keyed.constraint, text))

    async def _call(self, method: str, key: str, *args: object) -> object:
        # The pool's router hashes the session id, so a constraint always goes to the replica that caches it.
        handle = self._handle.options(method_name=method, session_id=key)
        # Other requests may share this call, so detach it: cancelling the first request must not cancel it.
        return await self._retries.call(lambda: detached_context().run(handle.remote, *args))
