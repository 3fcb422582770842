"""Generated PDFs whose rows are known: a ledger whose header stands only on its first page."""

import datetime
import io
import random
from typing import Any, NamedTuple

from reportlab.lib.pagesizes import A4
from reportlab.pdfgen.canvas import Canvas

SCHEMA = {
    "type": "object",
    "properties": {
        "account_holder": {"type": "string"},
        "payments": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "date": {"type": "string", "format": "date"},
                    "reference": {"type": "string"},
                    "payee": {"type": "string"},
                    "amount": {"type": "number"},
                },
                "required": ["date", "reference", "payee", "amount"],
            },
        },
    },
    "required": ["payments"],
}

_PLACES = (
    "Alder",
    "Bexley",
    "Corran",
    "Dunmore",
    "Elgin",
    "Farrow",
    "Glenavy",
    "Harlow",
    "Iveagh",
    "Juniper",
)
_TRADES = ("Timber", "Freight", "Dairy", "Printing", "Glassworks", "Plumbing", "Nurseries", "Foundry")
_COLUMNS = (60, 150, 260, 460)
_TERMS = (
    "Please check this statement, and tell us of any entry that you do not recognise.",
    "Interest is worked out daily, and is added to the account at the end of each quarter.",
    "Deposits are protected by the guarantee scheme, up to the limit that the law sets.",
)
_PROSE_EVERY = 5


class Row(NamedTuple):
    page: int
    value: dict[str, Any]


def ledger(pages: int, rows_per_page: int, seed: int) -> tuple[bytes, list[Row]]:
    """Every fifth page has terms in place of rows."""
    rng, rows, day = random.Random(seed), [], datetime.date(2019, 1, 1)
    canvas = Canvas(file := io.BytesIO(), A4)
    for page in range(1, pages + 1):
        lines: list[tuple[str, ...]] = []
        if page == 1:
            lines = [
                ("Statement of account",),
                ("Account holder: Marlow Joinery Ltd",),
                ("Date", "Reference", "Payee", "Amount"),
            ]
        if page % _PROSE_EVERY == 0:
            lines += [(sentence,) for sentence in _TERMS]
        for _ in range(rows_per_page if page % _PROSE_EVERY else 0):
            day += datetime.timedelta(rng.randrange(3))
            reference, amount = (
                f"PY-{rng.randrange(10_000, 100_000)}",
                rng.randrange(100, 500_000) / 100,
            )
            payee = f"{rng.choice(_PLACES)} {rng.choice(_TRADES)}"
            lines.append((f"{day.day} {day:%b %Y}", reference, payee, f"{amount:,.2f}"))
            rows.append(
                Row(page, {"date": str(day), "reference": reference, "payee": payee, "amount": amount})
            )
        canvas.setFont("Helvetica", 10)
        for number, cells in enumerate(lines):
            for left, cell in zip(_COLUMNS, cells, strict=False):
                canvas.drawString(left, 780 - 16 * number, cell)
        canvas.drawString(270, 40, f"Page {page} of {pages}")
        canvas.showPage()
    canvas.save()
    return file.getvalue(), rows
