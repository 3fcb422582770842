"""Turns a schema's text into JSON values that every validator can hold."""

import json
import math
from typing import Any

from grammar_cache.errors import ConstraintError
from grammar_cache.schema.values import compact

MAX_SCHEMA_BYTES = 2 * 1024 * 1024


def parse_schema(text: str) -> Any:
    def finite(literal: str) -> float:
        if not math.isfinite(number := float(literal)):
            raise ValueError(f"the number {literal[:20]} is beyond the range of a double")
        return number

    def whole(literal: str) -> int:
        finite(literal)
        return int(literal)

    try:
        schema = json.loads(text, parse_float=finite, parse_constant=finite, parse_int=whole)
        size = len(compact(schema).encode())
    except (ValueError, RecursionError) as error:
        raise ConstraintError(f"The schema is not usable JSON: {error}.", "invalid_schema") from None
    if size > MAX_SCHEMA_BYTES:
        raise ConstraintError(
            f"The schema has {size:,} bytes, and the limit is {MAX_SCHEMA_BYTES:,}.", "constraint_too_large"
        )
    if not isinstance(schema, dict | bool):
        raise ConstraintError("A schema must be a JSON object or a boolean.", "invalid_schema")
    return schema
