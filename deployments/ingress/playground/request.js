// Turns a draft and the settings into the body of a chat or an extraction.

import { KINDS } from "./constraints.js";
import { filePart } from "./pages.js";

const drawSeed = () => Math.floor(Math.random() * 1e6);
const numberIn = (text) => (text === "" ? undefined : Number(text));

/** The page draws the seed, and not the server, so that copied code can have it too. */
let drawnSeed = drawSeed();
let lastRun;

/** Draws a new seed only for a repeated run, so code copied after an edit has the seed of the next run. */
export function bodyToRun(draft, settings) {
  const run = JSON.stringify([draft, settings]);
  if (run === lastRun) drawnSeed = drawSeed();
  lastRun = run;
  return requestBody(draft, settings);
}

export function requestBody({ model, document, instruction, kind, constraints, pictures, file }, settings) {
  const constraint = constraints[kind].trim() && constraints[kind];
  const shape = constraint && KINDS[kind].fields(constraint);
  const common = {
    model: model || undefined,
    max_tokens: numberIn(settings["max-tokens"]),
    temperature: numberIn(settings.temperature),
  };
  const parts = [...(file ? [filePart(file)] : []), ...pictures.map(({ url }) => ({ type: "image_url", image_url: { url } }))];
  if (file && constraint && kind === "schema") {
    return { ...common, documents: parts, schema: constraint, instructions: instruction };
  }
  // The document comes first, so that a source's offsets in the message are also offsets in the editor.
  const text = [!file && document, instruction].filter(Boolean).join("\n\n");
  return {
    ...common,
    seed: numberIn(settings.seed) ?? drawnSeed,
    reasoning_effort: settings.thinking || undefined,
    on_max_tokens: "close", // the page shows a closed answer with its mark, where the default would withhold it
    messages: [{ role: "user", content: parts.length ? [...parts, { type: "text", text }] : text }],
    ...shape,
    fields: constraint && kind !== "grammar" ? true : undefined,
  };
}
