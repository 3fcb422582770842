"""A child process that imports the user's pydantic model, prints its schema, and validates each answer.

This script imports nothing of gramserve's, so that the user's packages may have any name.
"""

import json
import os
import pkgutil
import sys
from typing import Any

from pydantic import TypeAdapter, ValidationError


def verdict(adapter: TypeAdapter[Any], answer: str) -> str | None:
    try:
        adapter.validate_json(answer)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the answer"
        return f"{error.title} rejects {place}, {first['input']!r:.200}: {first['msg']}"
    except Exception as error:  # pydantic passes on whatever else a validator raises
        return f"A validator raises {error!r:.300}"
    return None


def main(name: str, folder: str) -> None:
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)  # keep the prints of the user's code out of the replies
        sys.path.insert(0, folder)
        adapter = TypeAdapter(pkgutil.resolve_name(name))
        print(json.dumps(adapter.json_schema()), file=replies)
        for line in sys.stdin:
            print(json.dumps(verdict(adapter, json.loads(line))), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
