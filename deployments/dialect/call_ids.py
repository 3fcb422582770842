"""Call ids are nine letters or digits, the only kind that Mistral's templates take. Others take any."""

import hashlib
import secrets
from string import ascii_letters, digits

_ALPHABET = ascii_letters + digits
_LENGTH = 9


def new_call_id() -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(_LENGTH))


def as_call_id(given: str) -> str:
    """Replaces an id of another form, made by another server, with a deterministic substitute."""
    if len(given) == _LENGTH and set(given) <= set(_ALPHABET):
        return given
    return hashlib.sha256(given.encode()).hexdigest()[:_LENGTH]
