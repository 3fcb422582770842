// Joins the form to the views.

import { call, hasKey } from "./api.js";
import { KINDS } from "./constraints.js";
import { byId, element } from "./dom.js";
import { Editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { filePart, removeFile, turnPages } from "./pages.js";
import { pictureUrls, removePictures, takePictures } from "./pictures.js";
import { ask, complain, extract, say } from "./reply.js";
import { asCurl, asPython } from "./snippets.js";
import { checkSoon } from "./verdict.js";

const form = byId("request");
const documentEditor = new Editor(byId("document"));
const constraintEditor = new Editor(byId("constraint"));
const tabs = [...document.querySelectorAll('[role="tab"]')];
/** Each kind keeps its own text, and starts with its first example's. */
const drafts = Object.fromEntries(Object.values(EXAMPLES).toReversed().map((each) => [each.kind, each.constraint]));
let running = null;
let models = [];

const kind = () => form.elements.kind.value;
const numberIn = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
const pictureParts = () => pictureUrls().map((url) => ({ type: "image_url", image_url: { url } }));

function requestBody() {
  const constraint = constraintEditor.text.trim() && constraintEditor.text;
  const file = filePart();
  const common = { model: byId("model").value, max_tokens: numberIn("max-tokens"), temperature: numberIn("temperature") };
  if (file && constraint && kind() === "schema") {
    const documents = [file, ...pictureParts()];
    return { ...common, documents, schema: constraint, instructions: byId("instruction").value };
  }
  // The document comes first, so that a field's source has the same place in both.
  const text = [!file && documentEditor.text, byId("instruction").value].filter(Boolean).join("\n\n");
  const parts = [file, ...pictureParts()].filter(Boolean);
  const content = parts.length ? [...parts, { type: "text", text }] : text;
  return {
    ...common,
    messages: [{ role: "user", content }],
    ...(constraint && KINDS[kind()].fields(constraint)),
    fields: constraint && kind() !== "grammar" ? true : undefined,
  };
}

function showCode() {
  if (byId("code").hidden) return; // a picture makes it megabytes long
  for (const [id, write] of Object.entries({ curl: asCurl, python: asPython })) {
    try {
      byId(id).textContent = write(requestBody(), hasKey());
    } catch (error) {
      byId(id).textContent = error.message;
    }
  }
}

function check() {
  drafts[kind()] = constraintEditor.text;
  checkSoon(constraintEditor, kind(), byId("model").value);
}

function showKind() {
  constraintEditor.text = drafts[kind()];
  constraintEditor.textarea.ariaLabel = KINDS[kind()].label;
  byId("verdict").replaceChildren();
  check();
  showCode();
}

function load(example) {
  removePictures();
  removeFile();
  documentEditor.text = example.document;
  byId("instruction").value = example.instruction;
  form.elements.kind.value = example.kind;
  drafts[example.kind] = example.constraint;
  showKind();
}

function select(tab) {
  for (const each of tabs) {
    each.ariaSelected = each === tab;
    each.tabIndex = each === tab ? 0 : -1;
    byId(each.getAttribute("aria-controls")).hidden = each !== tab;
  }
  showCode();
}

async function run() {
  const { signal } = (running = new AbortController());
  byId("run").textContent = "Stop";
  if (byId("code").checkVisibility()) select(tabs[0]);
  byId("status").scrollIntoView({ block: "nearest" });
  try {
    const body = requestBody();
    // The page marks a closed answer. The code that it shows does not, so that keeps the default.
    await (body.documents ? extract : ask)(body.documents ? body : { ...body, on_max_tokens: "close" }, documentEditor, signal);
  } catch (error) {
    signal.aborted ? say("Stopped. This answer is unfinished.") : complain(error);
  } finally {
    running = null;
    byId("run").textContent = "Run";
  }
}

async function copy(code) {
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    say("Copied.");
  } catch {
    say("The code is selected: press Ctrl+C."); // only a secure page may write to the clipboard
  }
}

async function listModels() {
  try {
    models = (await call("v1/models")).data;
    byId("model").replaceChildren(...models.map(({ id }) => new Option(id, id)));
  } catch (error) {
    complain(error);
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  running ? running.abort() : run();
};
document.onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && !running) run();
  if (key === "Escape") running?.abort();
};
form.oninput = ({ target }) => (target.name === "kind" ? showKind() : showCode());
constraintEditor.textarea.addEventListener("input", check);
byId("model").onchange = showKind;
for (const [index, tab] of tabs.entries()) {
  tab.onclick = tab.onfocus = () => select(tab);
  tab.onkeydown = ({ key }) => {
    const to = { ArrowLeft: index - 1, ArrowRight: (index + 1) % tabs.length, Home: 0, End: -1 }[key];
    if (to !== undefined) tabs.at(to).focus();
  };
}
for (const button of document.querySelectorAll("[data-copies]")) {
  button.onclick = () => copy(byId(button.dataset.copies));
}
for (const [name, example] of Object.entries(EXAMPLES)) {
  byId("examples").append(element("button", { type: "button", onclick: () => load(example) }, name));
}

takePictures(() => models[byId("model").selectedIndex]?.max_images, showCode, complain);
turnPages(showCode, complain);
load(Object.values(EXAMPLES)[0]);
listModels();
