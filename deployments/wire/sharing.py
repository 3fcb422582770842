"""A request's scheduling priority, and the cache salt that decides which requests it shares caches with."""

import hashlib
import json
import secrets
from typing import Any, Literal

from pydantic import Field

from deployments.wire.validation import WireObject


class PromptCacheOptions(WireObject):
    mode: Literal["implicit", "explicit"] = "implicit"
    """`explicit` allows caching only up to breakpoints. Breakpoints are not read, so nothing is shared."""


class SharingFields(WireObject):
    priority: int = Field(default=0, ge=-(2**63), lt=2**63)
    """Lower goes first, as in vLLM."""
    cache_salt: str | None = Field(default=None, min_length=1)
    prompt_cache_key: str | None = None
    prompt_cache_options: PromptCacheOptions = PromptCacheOptions()
    # Any JSON value names a user, since clients also send numeric ids.
    user: Any = None
    user_id: Any = None
    safety_identifier: Any = None
    metadata: Any = None
    """Only `metadata.user_id` is read."""

    @property
    def salt(self) -> bytes:
        """A hash of all the cache and user fields.

        Only requests with equal salts share prefixes, images and drafts.
        """
        if self.prompt_cache_options.mode == "explicit":
            return secrets.token_bytes()
        in_metadata = self.metadata.get("user_id") if isinstance(self.metadata, dict) else None
        users = self.user, self.user_id, self.safety_identifier, in_metadata
        names = [None if each == "" else each for each in (self.cache_salt, self.prompt_cache_key, *users)]
        if all(each is None for each in names):
            return b""
        return hashlib.sha256(json.dumps(names, sort_keys=True).encode()).digest()
