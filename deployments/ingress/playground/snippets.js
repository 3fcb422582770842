// The request as code to copy. The key is read from the environment, and never written out.

import { written } from "./json.js";

const OPENAI_FIELDS = "model messages response_format tools tool_choice max_tokens temperature seed reasoning_effort".split(" ");
const PYTHON_CONSTANTS = { true: "True", false: "False", null: "None" };

const baseUrl = () => new URL("v1", document.baseURI).href;
const inShellQuotes = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl(body, hasKey) {
  return [
    `curl ${inShellQuotes(`${baseUrl()}/${body.documents ? "extract" : "chat/completions"}`)}`,
    "-H 'Content-Type: application/json'",
    ...(hasKey ? ['-H "Authorization: Bearer $GRAMSERVE_API_KEY"'] : []),
    // The body goes on stdin: as an argument, a picture would exceed the system's limit.
    `--data-binary @- <<'JSON'\n${written(body)}\nJSON\n`,
  ].join(" \\\n  ");
}

export function asPython(body, hasKey) {
  if (body.documents) return asExtraction(body);
  const entries = Object.entries(body).filter(([, value]) => value !== undefined);
  const known = entries.filter(([key]) => OPENAI_FIELDS.includes(key));
  const extra = entries.filter(([key]) => !OPENAI_FIELDS.includes(key));
  if (extra.length) known.push(["extra_body", Object.fromEntries(extra)]);
  const key = hasKey ? 'os.environ["GRAMSERVE_API_KEY"]' : '"unused"';
  return [
    `${hasKey ? "import os\n\n" : ""}from openai import OpenAI\n`,
    `client = OpenAI(base_url=${JSON.stringify(baseUrl())}, api_key=${key})`,
    "reply = client.chat.completions.create(",
    ...known.map(([name, value]) => `    ${name}=${inPython(written(value, "    "))},`),
    ")",
    `print(reply.choices[0].message.${body.tools ? "tool_calls" : "content"})`,
  ].join("\n");
}

/** The client reads the key from the environment by itself. */
function asExtraction({ model, documents: [{ file }, ...pictures], schema, ...rest }) {
  const keywords = Object.entries(rest).filter(([, value]) => value !== undefined);
  const path = `Path(${JSON.stringify(file.filename)})`;
  const decoded = pictures.map(({ image_url: { url } }) => `base64.b64decode(${JSON.stringify(url.slice(url.indexOf(",") + 1))})`);
  return [
    ...(pictures.length ? ["import base64"] : []),
    "import json\nfrom pathlib import Path\n\nfrom gramserve import Client\n",
    `answer = Client(${model ? `${JSON.stringify(model)}, ` : ""}url=${JSON.stringify(baseUrl())}).extract(`,
    `    ${pictures.length ? `[${[path, ...decoded].join(", ")}]` : path},`,
    `    json.loads(${JSON.stringify(schema)}),`,
    ...keywords.map(([name, value]) => `    ${name}=${JSON.stringify(value)},`),
    ")",
    "print(answer.value)",
  ].join("\n");
}

/** Re-encodes strings, since Python reads `\/` and escaped surrogate pairs differently from JSON. */
function inPython(json) {
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|true|false|null/g, (word) =>
    word[0] === '"' ? JSON.stringify(JSON.parse(word)) : PYTHON_CONSTANTS[word],
  );
}
