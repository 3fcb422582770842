// Checks the constraint while it is typed, and shows each note or error at its place.

import { call, Refusal } from "./api.js";
import { KINDS } from "./constraints.js";
import { byId, counted, element } from "./dom.js";
import { JsonError } from "./json.js";

const PAUSE_MS = 350;
let timer, checking;

export function checkSoon(editor, kind, model) {
  clearTimeout(timer);
  checking?.abort();
  const { signal } = (checking = new AbortController());
  timer = setTimeout(async () => {
    const remarks = await remarksOn(editor.text, KINDS[kind], model, signal);
    if (!signal.aborted) show(editor, remarks);
  }, PAUSE_MS);
}

async function remarksOn(text, kind, model, signal) {
  if (!text.trim()) return [{ words: "With no shape, the answer is free text." }];
  try {
    const verdict = await call("v1/constraints/check", { model: model || undefined, ...kind.fields(text) }, signal);
    const notes = verdict.notes.map((note) => ({
      words: `${note.keyword} (${note.how}): ${note.detail}`,
      place: kind.placeOf(text, note),
      className: "note",
    }));
    const cautions = (kind.cautions?.(text) ?? []).map((each) => ({ ...each, className: "note" }));
    return [{ words: `✓ It can be served. An answer needs ${counted(verdict.min_budget, "token")} or more.` }, ...notes, ...cautions];
  } catch (error) {
    let place = error instanceof Refusal && error.status === 400 ? kind.placeOf(text, error) : null;
    if (error instanceof JsonError) place = { start: error.offset, end: error.offset + 1 };
    return [{ words: error.message, place, className: "bad" }];
  }
}

function show(editor, remarks) {
  const placed = remarks.filter(({ place }) => place);
  editor.mark(placed.map(({ place, className }) => ({ ...place, className })));
  editor.textarea.ariaInvalid = remarks.some(({ className }) => className === "bad");
  byId("verdict").replaceChildren(
    ...remarks.map(({ words, place, className = "" }) => {
      const onclick = () => editor.select(place);
      const link = place && element("button", { type: "button", onclick }, `Line ${editor.lineOf(place.start)}`);
      return element("p", { className }, link || "", words);
    }),
  );
}
