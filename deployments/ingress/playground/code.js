// The Code tab. It shows only the start of a file's data, and copies all of it.

import { hasKey } from "./api.js";
import { byId } from "./dom.js";
import { readDraft, readSettings } from "./draft.js";
import { requestBody } from "./request.js";
import { asCurl, asPython } from "./snippets.js";

const WRITERS = { curl: asCurl, python: asPython };
const SHOWN_CHARACTERS = 48;

const shortened = (file) => ({ ...file, url: `${file.url.slice(0, SHOWN_CHARACTERS)}… (Copy has the rest)` });
const wholeCode = (id) => WRITERS[id](requestBody(readDraft(), readSettings()), hasKey());

export function showCode() {
  if (byId("code").hidden) return;
  const draft = readDraft();
  const shown = { ...draft, pictures: draft.pictures.map(shortened), file: draft.file && shortened(draft.file) };
  for (const [id, write] of Object.entries(WRITERS)) {
    byId(`${id}-note`).textContent = "";
    try {
      byId(id).textContent = write(requestBody(shown, readSettings()), hasKey());
      byId(`copy-${id}`).disabled = false;
    } catch (error) {
      byId(id).textContent = error.message;
      byId(`copy-${id}`).disabled = true;
    }
  }
}

export function offerCopies() {
  for (const id of Object.keys(WRITERS)) {
    byId(`copy-${id}`).onclick = () => copy(id);
    byId(id).oncopy = (event) => {
      if (byId(`copy-${id}`).disabled || getSelection().toString().trim() !== byId(id).textContent.trim()) return;
      event.clipboardData.setData("text/plain", wholeCode(id));
      event.preventDefault();
    };
  }
}

async function copy(id) {
  showCode();
  try {
    await navigator.clipboard.writeText(wholeCode(id));
    byId(`${id}-note`).textContent = "Copied.";
  } catch {
    getSelection().selectAllChildren(byId(id)); // only a secure page may write to the clipboard
    byId(`${id}-note`).textContent = "The code is selected: press Ctrl+C.";
  }
}
