// Parses JSON in place, since JSON.parse loses offsets, reorders keys like "2" and rounds long numbers.

const SPACE = /[ \t\r\n]*/y;
const STRING = /"(?:[^"\\\u0000-\u001f]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*"/y;
const SCALAR = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;

export class JsonError extends Error {
  constructor(expected, offset) {
    super(`This is not JSON: ${expected} should come here.`);
    this.offset = offset;
  }
}

export const step = (key) => `/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`;

/** Maps each JSON Pointer to its value's `start` and `end`, and to those of its `key` if it has one. */
export function places(text) {
  const found = new Map();
  let at = 0;

  function take(pattern) {
    SPACE.lastIndex = at;
    at += SPACE.exec(text)[0].length;
    if (typeof pattern === "string") return text[at] === pattern && ++at;
    pattern.lastIndex = at;
    const match = pattern.exec(text);
    return match && { start: at, end: (at += match[0].length) };
  }

  function need(pattern, expected) {
    const taken = take(pattern);
    if (!taken) throw new JsonError(expected, at);
    return taken;
  }

  function value(pointer, key) {
    const { start } = take(SPACE);
    const closer = take("{") ? "}" : take("[") ? "]" : null;
    if (!closer) {
      take(STRING) || need(SCALAR, "a value");
    } else if (!take(closer)) {
      let index = 0;
      do {
        const name = closer === "}" ? need(STRING, "a key in double quotes") : undefined;
        if (name) need(":", "a colon");
        value(pointer + step(name ? JSON.parse(text.slice(name.start, name.end)) : index++), name);
      } while (take(","));
      need(closer, `a comma or ${closer}`);
    }
    found.set(pointer, { start, end: at, key });
  }

  value("");
  if (take(SPACE).end < text.length) throw new JsonError("the end", at);
  return found;
}

/** Valid JSON text, which `written` copies as it is. */
export class Verbatim {
  constructor(text) {
    this.text = text.trim();
  }
}

export function written(value, indent = "") {
  if (value instanceof Verbatim) return value.text.replaceAll("\n", `\n${indent}`);
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const inner = `${indent}  `;
  const [opener, closer] = Array.isArray(value) ? "[]" : "{}";
  const members = Object.entries(value)
    .filter(([, each]) => each !== undefined)
    .map(([key, each]) => inner + (opener === "{" ? `${JSON.stringify(key)}: ` : "") + written(each, inner));
  return `${opener}\n${members.join(",\n")}\n${indent}${closer}`;
}
