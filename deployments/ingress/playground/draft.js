// The form's content as plain data. The draft is the part that an example replaces; the rest are settings.

import { KINDS } from "./constraints.js";
import { byId } from "./dom.js";
import { Editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { chooseModel, chosenModel } from "./models.js";
import { currentFile, setFile } from "./pages.js";
import { currentPictures, setPictures } from "./pictures.js";

const SETTINGS = ["max-tokens", "temperature", "seed", "thinking"];

export const documentEditor = new Editor(byId("document"));
export const constraintEditor = new Editor(byId("constraint"));

let kind = "schema";
/** Each kind keeps its own text, and starts with its first example's. */
let constraints = Object.fromEntries(Object.values(EXAMPLES).toReversed().map((each) => [each.kind, each.constraint]));
constraintEditor.text = constraints[kind];

export const readDraft = () => ({
  model: chosenModel(),
  document: documentEditor.text,
  instruction: byId("instruction").value,
  kind,
  constraints: { ...constraints, [kind]: constraintEditor.text },
  pictures: currentPictures(),
  file: currentFile(),
});

export function writeDraft(draft) {
  kind = draft.kind;
  constraints = { ...constraints, ...draft.constraints };
  chooseModel(draft.model);
  documentEditor.text = draft.document;
  byId("instruction").value = draft.instruction;
  byId("request").elements.kind.value = kind;
  constraintEditor.text = constraints[kind];
  Object.assign(constraintEditor.textarea, { ariaLabel: KINDS[kind].label, placeholder: KINDS[kind].label });
  setPictures(draft.pictures);
  setFile(draft.file);
}

export const readSettings = () => Object.fromEntries(SETTINGS.map((id) => [id, byId(id).value]));

export function writeSettings(settings) {
  for (const id of SETTINGS) byId(id).value = settings[id] ?? byId(id).value;
}
