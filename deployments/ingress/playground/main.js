// Joins the form to the views.

import { offerCopies, showCode } from "./code.js";
import { byId, element } from "./dom.js";
import { constraintEditor, readDraft, readSettings, writeDraft, writeSettings } from "./draft.js";
import { EXAMPLES } from "./examples.js";
import { hideDetail } from "./fields.js";
import { addFiles, draftOf, loadExample, tell, watchIntake } from "./intake.js";
import { listModelsAgain, needModels, watchModels } from "./models.js";
import { showMissingPage } from "./pages.js";
import { ask, clearReply, complain, extract, say } from "./reply.js";
import { bodyToRun } from "./request.js";
import { keepOnLeaving, keptForm } from "./storage.js";
import { moveBy, readVersions, replaceDraft, writeVersions } from "./undo.js";
import { checkSoon } from "./verdict.js";

const tabs = [...document.querySelectorAll('[role="tab"]')];
let running = null;

function check() {
  const { kind, model } = readDraft();
  checkSoon(constraintEditor, kind, model);
}

/** Makes a change to the draft, and brings up to date what is derived from it. */
async function change(action) {
  try {
    await action();
  } catch (error) {
    tell(error.message, "bad");
  }
  byId("verdict").replaceChildren();
  check();
  showCode();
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
  clearReply();
  byId("status").scrollIntoView({ block: "nearest" });
  try {
    await needModels();
    const draft = readDraft();
    const body = bodyToRun(draft, readSettings());
    await (body.documents ? extract : ask)(body, draft, signal);
  } catch (error) {
    signal.aborted ? say("Stopped. This answer is unfinished.") : complain(error);
    if (error.status === 404) listModelsAgain(); // the server's models have changed
  } finally {
    running = null;
    byId("run").textContent = "Run";
  }
}

function restoreForm() {
  const kept = keptForm();
  writeVersions(kept ?? { versions: [{ draft: draftOf(Object.values(EXAMPLES)[0]), isExample: true }], at: 0 });
  writeSettings(kept?.settings ?? {});
  if (kept?.lost?.length) tell(`Too large to keep, so add again: ${kept.lost.join(", ")}.`, "bad");
}

// Run and Stop are one button, so the second half of a double click would take back the first.
byId("run").onclick = ({ detail }) => detail > 1 || (running ? running.abort() : run());
document.onkeydown = (event) => {
  const { key, ctrlKey, metaKey, repeat, isComposing, target } = event;
  if (byId("key-dialog").open || isComposing) return;
  if (key === "Enter" && (ctrlKey || metaKey || target.matches("#request input"))) {
    event.preventDefault();
    if (!running && !repeat) run();
  }
  if (key === "Enter" && repeat && target === byId("run")) event.preventDefault();
  if (key === "Escape") running ? running.abort() : hideDetail();
};
byId("request").oninput = ({ target }) =>
  target.name === "kind" ? change(() => writeDraft({ ...readDraft(), kind: target.value })) : showCode();
constraintEditor.textarea.addEventListener("input", check);
byId("remove-file").onclick = () => change(() => replaceDraft({ file: null }));
for (const [id, steps] of Object.entries({ undo: -1, redo: 1 })) {
  byId(id).onclick = () => {
    tell("");
    change(() => moveBy(steps));
  };
}
for (const [index, tab] of tabs.entries()) {
  tab.onclick = tab.onfocus = () => select(tab);
  tab.onkeydown = ({ key }) => {
    const to = { ArrowLeft: index - 1, ArrowRight: (index + 1) % tabs.length, Home: 0, End: -1 }[key];
    if (to !== undefined) tabs.at(to).focus();
  };
}
for (const [name, example] of Object.entries(EXAMPLES)) {
  byId("examples").append(element("button", { type: "button", onclick: () => change(() => loadExample(example)) }, name));
}

restoreForm();
keepOnLeaving(() => ({ ...readVersions(), settings: readSettings() }));
offerCopies();
watchIntake((files) => files.length && change(() => addFiles(files)));
watchModels(() => {
  showMissingPage();
  check();
  showCode();
});
check();
