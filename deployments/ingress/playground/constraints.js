// The kinds of constraint: how each is sent, and where in its text the server's notes and errors belong.

import { places, step, Verbatim } from "./json.js";
import { unitsBefore } from "./text.js";

function json(text) {
  places(text); // throws at the offset of a syntax error
  return new Verbatim(text);
}

/** Strips line breaks around a regex: they are invisible, and one after `yes|no` would be part of "no". */
const patternIn = (text) => text.replace(/^\s*\n|\n\s*$/g, "");
const choicesIn = (text) => [...new Set(text.split("\n").map((line) => line.trim()).filter(Boolean))];

export const KINDS = {
  schema: {
    label: "JSON Schema",
    fields: (text) => ({
      response_format: { type: "json_schema", json_schema: { name: "answer", schema: json(text) } },
    }),
    placeOf: (text, remark) => inJson(text, pointerIn(remark, places(text))),
  },
  choice: {
    label: "Choices, one on each line",
    fields: (text) => ({ structured_outputs: { choice: choicesIn(text) } }),
    placeOf: () => null,
  },
  regex: {
    label: "Regex",
    fields: (text) => ({ structured_outputs: { regex: patternIn(text) } }),
    placeOf: inRegex,
    cautions: unseenInRegex,
  },
  grammar: {
    label: "EBNF or Lark grammar",
    fields: (grammar) => ({ structured_outputs: { grammar } }),
    placeOf: inGrammar,
  },
  tools: {
    label: "List of tools",
    fields: (text) => ({ tools: json(text), tool_choice: "required" }),
    placeOf: inTools,
  },
};

/** The pointer of a note or an error. An error has it only in its message, so match the known pointers. */
function pointerIn({ pointer, message }, known, root = "") {
  if (pointer !== undefined) return root + pointer;
  const named = [...known.keys()].filter(
    (each) => each.startsWith(`${root}/`) && message.includes(` ${each.slice(root.length)}`),
  );
  return named.reduce((longest, each) => (each.length > longest.length ? each : longest), root);
}

/** The key at `pointer`, or at the nearest one above it that exists. */
function inJson(text, pointer) {
  const known = places(text);
  while (!known.has(pointer)) pointer = pointer.slice(0, Math.max(pointer.lastIndexOf("/"), 0));
  return pointer ? (known.get(pointer).key ?? known.get(pointer)) : null;
}

function inTools(text, { pointer, message = "", param }) {
  const tools = JSON.parse(text);
  for (const [index, tool] of Array.isArray(tools) ? tools.entries() : []) {
    const name = `/tools${step((tool?.function ?? tool)?.name)}`;
    const root = `/${index}${tool?.function ? "/function" : ""}/parameters`;
    if (`${pointer}/`.startsWith(`${name}/`)) return inJson(text, root + pointer.slice(name.length));
    if (message.startsWith(`In ${name}:`)) return inJson(text, pointerIn({ message }, places(text), root));
  }
  return inJson(text, (param ?? "").replace(/^tools/, "").replaceAll(".", "/"));
}

function inGrammar(text, { pointer, message }) {
  const line = /\bline[: ](\d+)/i.exec(pointer ?? message)?.[1];
  const lines = text.split("\n");
  if (!lines[line - 1]) return null;
  const end = lines.slice(0, line).join("\n").length;
  return { start: end - lines[line - 1].length, end };
}

function inRegex(text, { message = "" }) {
  const position = /at character (\d+)\.$/.exec(message)?.[1];
  const start = text.indexOf(patternIn(text)) + unitsBefore(patternIn(text), position);
  return position ? { start, end: start + 1 } : null;
}

/** Warns of whitespace that is easy to miss. It is still sent, since it may be meant. */
function unseenInRegex(text) {
  const offset = text.indexOf(patternIn(text));
  return [...patternIn(text).matchAll(/^[^\S\n]+|[^\S\n]+$|\n+/g)].map(({ 0: found, index }) => ({
    words: `This ${found[0] === "\n" ? "line break" : "space"} is a part of the pattern.`,
    place: { start: offset + index, end: offset + index + found.length },
  }));
}
