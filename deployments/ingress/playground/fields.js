// Lists an answer's fields. The one that is pointed at lights its source, and shows its alternatives.

import { byId, element, unseen } from "./dom.js";
import { places } from "./json.js";
import { filePart, showPage } from "./pages.js";

const DOUBTFUL = 0.7;
const CONTEXT_CHARACTERS = 40;
const ORIGINS = {
  model: "The model chose this value.",
  forced: "The shape allowed no other value.",
  overruled: "The model wanted something that the shape does not allow.",
  closed_early: "The value was ended early, by the budget or to cut a loop.",
  substituted: "The model kept failing a check, so this value was supplied.",
};

/** `answer` has the reply's `content` and `calls`, and `message` is the text that was sent. */
export function showFields(fields, answer, message, documentEditor) {
  byId("assessment").hidden = !fields.length;
  byId("field-detail").replaceChildren();
  documentEditor.mark([]);
  const values = [answer.content, ...answer.calls.map((call) => call.arguments)].map(valuesIn);
  const rows = fields.map((field) => {
    const name = (answer.calls[field.call]?.name ?? "") + field.pointer || "answer";
    const row = element(
      "button",
      { type: "button", className: "field" },
      element("code", { title: name }, name),
      element("code", {}, field.absent ? absence(field) : values[(field.call ?? -1) + 1](field.pointer)),
      share(field.confidence, "confidence", field.confidence < DOUBTFUL),
      element("span", { className: `badge ${["model", "forced"].includes(field.origin) ? "" : "warn"}` }, field.origin),
    );
    row.onpointerenter = row.onfocus = row.onclick = () => {
      for (const other of rows) other.ariaCurrent = other === row;
      explain(field, message, documentEditor);
    };
    return row;
  });
  byId("fields").replaceChildren(...rows.map((row) => element("li", {}, row)));
}

function absence({ pointer }) {
  return pointer.endsWith("/-") ? "no more items" : "left out";
}

function valuesIn(text) {
  try {
    const known = places(text);
    return (pointer) => text.slice(known.get(pointer)?.start, known.get(pointer)?.end);
  } catch {
    return () => text; // a regex's answer is one field, and no JSON
  }
}

function share(probability, meaning, isLow = false) {
  const bar = element("i");
  bar.style.setProperty("--share", `${probability * 100}%`);
  const percent = `${Math.round(probability * 100)}%`;
  return element("span", { className: isLow ? "share low" : "share" }, bar, unseen(meaning), percent);
}

function explain({ origin, absent, source, alternatives = [] }, message, documentEditor) {
  // The server counts characters, and the browser UTF-16 units.
  const offset = (characters) => [...message].slice(0, characters).join("").length;
  const isInFile = source?.page !== undefined;
  const place = source && !isInFile && { start: offset(source.start), end: offset(source.end) };
  const isInDocument = place && documentEditor.text.startsWith(message.slice(0, place.end));
  documentEditor.mark(isInDocument ? [place] : []);
  documentEditor.revealMark();
  const others = alternatives.map(({ value, probability }) =>
    element("li", { className: "alternative" }, element("code", {}, JSON.stringify(value)), share(probability, "probability")),
  );
  byId("field-detail").replaceChildren(
    element("p", {}, absent ? "The confidence is the chance that the model meant to write nothing here." : ORIGINS[origin]),
    isInFile ? onItsPage(source) : place ? excerpt(message, place) : absent ? "" : element("p", {}, "It does not stand in the text."),
    others.length ? element("ul", { ariaLabel: "Alternatives" }, ...others) : "",
  );
}

function onItsPage({ document, page, text = "", boxes }) {
  const line = element("p", {}, `Source, on page ${page}: `, element("mark", {}, text));
  if (filePart() && !document) showPage(page, boxes).catch((error) => line.append(` ${error.message}`));
  return line;
}

/** On a phone, the document is out of sight. */
function excerpt(text, { start, end }) {
  const before = text.slice(Math.max(start - CONTEXT_CHARACTERS, 0), start).replace(/^[\s\S]*\n/, "");
  const after = text.slice(end, end + CONTEXT_CHARACTERS).replace(/\n[\s\S]*/, "");
  return element("p", {}, "Source: …", before, element("mark", {}, text.slice(start, end)), after, "…");
}
