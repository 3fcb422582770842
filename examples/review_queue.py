"""Extracts receipts, and lists the fields that a person should look at first."""

from pydantic import BaseModel

from gramserve import Client, Quote


class Receipt(BaseModel):
    shop: Quote
    total: float
    paid_by_card: bool


def review_queue(client: Client, texts: list[str], share: float = 0.2) -> list[dict[str, object]]:
    queue = []
    for text, answer in zip(texts, client.map(texts, Receipt, fields=True, temperature=0), strict=True):
        if isinstance(answer, Exception):
            queue.append({"text": text, "confidence": 0, "error": str(answer)})
        else:
            queue += ({"text": text, "receipt": answer.value, **field} for field in answer.fields.values())
    queue.sort(key=lambda entry: entry["confidence"])
    return queue[: round(share * len(queue))]
