"""A request's place among others: its priority, and the partition of the caches that it may share."""

import hashlib
import json
import secrets
from typing import Any, Literal

from pydantic import Field

from deployments.wire.fields import WireObject


class PromptCacheOptions(WireObject):
    mode: Literal["implicit", "explicit"] = "implicit"
    """`explicit` allows caching only up to breakpoints. They are not read, so it shares nothing."""


class SharingFields(WireObject):
    priority: int = Field(default=0, ge=-(2**63), lt=2**63)
    """Lower goes first, as in vLLM."""
    cache_salt: str | None = Field(default=None, min_length=1)
    prompt_cache_key: str | None = None
    prompt_cache_options: PromptCacheOptions = PromptCacheOptions()
    # Any JSON names a user, since clients send their own ids as numbers too.
    user: Any = None
    user_id: Any = None
    safety_identifier: Any = None
    metadata: Any = None
    """Only its `user_id` is read."""

    @property
    def salt(self) -> bytes:
        """Requests share prefixes, images and drafts only if they agree in this, and so in every name."""
        if self.prompt_cache_options.mode == "explicit":
            return secrets.token_bytes()
        in_metadata = self.metadata.get("user_id") if isinstance(self.metadata, dict) else None
        users = self.user, self.user_id, self.safety_identifier, in_metadata
        names = [None if each == "" else each for each in (self.cache_salt, self.prompt_cache_key, *users)]
        if all(each is None for each in names):
            return b""
        return hashlib.sha256(json.dumps(names, sort_keys=True).encode()).digest()
