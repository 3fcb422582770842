// Made-up texts and a picture, each with a constraint that suits it.

export const EXAMPLES = {
  Invoice: {
    document: `Harbour Rope & Sail Ltd, 4 Quay Street, Oban
Invoice HR-2041, issued 2026-03-14

Mooring line, 30 m: 96.00
Sail repair kit: 42.50

Total due: 138.50 GBP
Please pay by bank transfer within 30 days.`,
    instruction: "Extract the invoice's details.",
    kind: "schema",
    constraint: `{
  "type": "object",
  "properties": {
    "seller": {"type": "string"},
    "invoice_id": {"type": "string"},
    "issued": {"type": "string", "format": "date"},
    "total": {"type": "number"},
    "currency": {"enum": ["GBP", "EUR", "USD"]}
  },
  "required": ["seller", "invoice_id", "issued", "total", "currency"]
}`,
  },
  "Support ticket": {
    document: "I was charged twice for order 88213 last week, and nobody answers my mails. Please send my money back today.",
    instruction: "Which team should get this ticket? Quote what the customer asks for.",
    kind: "schema",
    constraint: `{
  "type": "object",
  "properties": {
    "team": {"enum": ["billing", "shipping", "technical"]},
    "order": {"type": "integer"},
    "request": {"type": "string", "x-quote": true},
    "urgent": {"type": "boolean"}
  },
  "required": ["team", "order", "request", "urgent"]
}`,
  },
  Receipt: {
    document: "",
    picture: "receipt.png",
    instruction: "Read this receipt.",
    kind: "schema",
    constraint: `{
  "type": "object",
  "properties": {
    "shop": {"type": "string"},
    "date": {"type": "string", "format": "date"},
    "total": {"type": "number"},
    "paid_by": {"enum": ["cash", "card"]}
  },
  "required": ["shop", "date", "total", "paid_by"]
}`,
  },
  Review: {
    document: "The soup was cold, and we waited an hour for it.",
    instruction: "Is this review positive, mixed or negative?",
    kind: "choice",
    constraint: "positive\nmixed\nnegative",
  },
  "Time of day": {
    document: "The ferry boards at 17:40 and leaves at 18:05.",
    instruction: "When does the ferry leave?",
    kind: "regex",
    constraint: "The ferry leaves at ([01][0-9]|2[0-3]):[0-5][0-9]\\.",
  },
  SQL: {
    document: "The table boats has the columns name, length and year.",
    instruction: "Write SQL for the names of the boats built after 2010.",
    kind: "grammar",
    constraint: `root   ::= "SELECT " column (", " column)* " FROM boats" where? ";"
where  ::= " WHERE " column " " ("=" | "<" | ">") " " [0-9]{1,4}
column ::= "name" | "length" | "year"`,
  },
  "Tool call": {
    document: "We reach Oban on Friday with the Kittiwake, and need a berth for 3 nights.",
    instruction: "Book it.",
    kind: "tools",
    constraint: `[{
  "type": "function",
  "function": {
    "name": "book_berth",
    "description": "Reserves a berth in a harbour.",
    "parameters": {
      "type": "object",
      "properties": {
        "harbour": {"type": "string"},
        "boat": {"type": "string"},
        "nights": {"type": "integer", "minimum": 1}
      },
      "required": ["harbour", "boat", "nights"]
    }
  }
}]`,
  },
};
