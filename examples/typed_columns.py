"""Turns a text column of a Ray dataset into typed columns. Run it on a cluster that serves gramserve."""

import sys
from typing import Any, Literal

import pyarrow as pa
import ray
from pydantic import BaseModel

from gramserve import Client


class Review(BaseModel):
    sentiment: Literal["positive", "negative"]
    would_return: bool


# Explicit types, since a batch in which every row failed has no values to infer them from.
COLUMNS = pa.schema({"sentiment": pa.string(), "would_return": pa.bool_(), "error": pa.string()})


class ReadReviews:
    def __init__(self, model: str) -> None:
        self._client = Client(model)

    def __call__(self, batch: pa.Table) -> pa.Table:
        prompts = [f"Read this review of a hotel: {text}" for text in batch["text"].to_pylist()]
        answers = self._client.map(prompts, Review, temperature=0, progress=False)
        rows: list[dict[str, Any]] = [
            {"error": str(answer)} if isinstance(answer, Exception) else answer.model_dump()
            for answer in answers
        ]
        return pa.Table.from_pylist(rows, COLUMNS).add_column(0, "text", batch["text"])


def with_typed_columns(reviews: ray.data.Dataset, model: str) -> ray.data.Dataset:
    return reviews.map_batches(
        ReadReviews,
        fn_constructor_args=(model,),
        batch_format="pyarrow",
        batch_size=256,
        compute=ray.data.ActorPoolStrategy(size=1),
        num_cpus=0.25,  # it only waits for the model
    )


if __name__ == "__main__":
    texts = ["Spotless rooms and kind staff. We will be back!", "Cold, loud and dirty. Never again."]
    model = sys.argv[1] if sys.argv[1:] else "ibm-granite/granite-4.0-350m"
    with_typed_columns(ray.data.from_arrow(pa.table({"text": texts})), model).show()
