// Shows a value's source: highlighted in the form, and as an excerpt, since the form may be out of sight.

import { element } from "./dom.js";
import { documentEditor } from "./draft.js";
import { centreMark, currentFile, litPage, showPage, unlightPage } from "./pages.js";
import { unitsBefore, wholeCharacters } from "./text.js";

const CONTEXT_CHARACTERS = 40;

export function unlightSource() {
  documentEditor.mark([]);
  unlightPage();
}

/** Returns the excerpt's elements. `sent` has the request's `message`, `file` and `pictures`, which the form may have lost. */
export function lightSource(source, sent) {
  return source.page === undefined ? inText(source, sent.message) : onPage(source, sent);
}

function inText(source, message) {
  const place = wholeCharacters(message, { start: unitsBefore(message, source.start), end: unitsBefore(message, source.end) });
  if (documentEditor.text.startsWith(message.slice(0, place.end))) {
    documentEditor.mark([place]);
    documentEditor.revealMark();
  }
  const lineStart = message.slice(0, place.start).lastIndexOf("\n") + 1;
  const lineEnd = `${message}\n`.indexOf("\n", place.end);
  const { start, end } = wholeCharacters(message, {
    start: Math.max(place.start - CONTEXT_CHARACTERS, lineStart),
    end: Math.min(place.end + CONTEXT_CHARACTERS, lineEnd),
  });
  const before = (start > lineStart ? "…" : "") + message.slice(start, place.start);
  const after = message.slice(place.end, end) + (end < lineEnd ? "…" : "");
  return [element("p", { className: "excerpt" }, "Source: ", before, element("mark", {}, message.slice(place.start, place.end)), after)];
}

function onPage({ document, page, text, boxes = [] }, { file, pictures }) {
  const where = document ? `in ${pictures[document - 1].name}` : `on page ${page}`;
  const words = text ? [`Source, ${where}: `, element("mark", {}, text)] : [`The model saw it ${where}.`];
  const line = element("p", { className: "excerpt" }, ...words);
  if (!document && file === currentFile()) showPage(page, boxes);
  if (document || !boxes.length) return [line];
  const drawn = element("div", { className: "page" });
  const cutting = element("div", { className: "cutting", ariaHidden: "true" }, drawn);
  litPage(file, page, boxes).then(
    (parts) => {
      drawn.append(...parts);
      centreMark(drawn);
    },
    () => cutting.remove(),
  );
  return [line, cutting];
}
