// Brings examples and files into the form. A sample is never sent along with the user's own material.

import { byId } from "./dom.js";
import { documentEditor, readDraft } from "./draft.js";
import { EXAMPLES } from "./examples.js";
import { chosenModel, modelThatSees, needModels } from "./models.js";
import { drawPage } from "./pages.js";
import { replaceDraft } from "./undo.js";

const isSampleText = (text) => text && Object.values(EXAMPLES).some((each) => each.document === text);
let lastExample;

export function tell(words, className = "") {
  Object.assign(byId("notice"), { textContent: words, className });
}

export function draftOf({ document, instruction, kind, constraint }) {
  const draft = readDraft();
  const constraints = { ...draft.constraints, [kind]: constraint };
  return { ...draft, document, instruction, kind, constraints, pictures: [], file: null };
}

export async function loadExample(example) {
  lastExample = example;
  const { words = "", ...attached } = example.picture ? await samplePicture(example.picture) : {};
  if (example !== lastExample) return;
  replaceDraft({ ...draftOf(example), ...attached }, true);
  tell(words);
}

async function samplePicture(name) {
  await needModels();
  const response = await fetch(`playground/${name}`).catch(() => null);
  if (!response?.ok) throw new Error("The server does not answer.");
  const picture = { name, url: await dataUrl(await response.blob(), name), isSample: true };
  const model = modelThatSees();
  if (!model) return { file: picture, words: "No model here sees pictures, so this is read as a scan, which needs OCR." };
  return { model, pictures: [picture], words: model === chosenModel() ? "" : `The model is now ${model}, which sees pictures.` };
}

/** Sends a picture as an image if the model takes images. Anything else is sent as a document. */
export async function addFiles(files) {
  const stray = files.find(({ type }) => !/^(image\/|application\/pdf)/.test(type));
  if (stray) throw new Error(`${stray.name} is not a picture or a PDF.`);
  await needModels();
  const sees = modelThatSees() === chosenModel();
  const paged = files.filter(({ type }) => !sees || /^(application\/pdf|image\/tiff)$/.test(type));
  if (paged.length > 1) throw new Error("The page takes one PDF or scan at a time.");
  const read = async (file) => ({ name: file.name, url: await dataUrl(file, file.name) });
  const added = await Promise.all(files.filter((each) => !paged.includes(each)).map(read));
  const file = paged.length ? await read(paged[0]) : null;
  if (file) await drawPage(file, 1); // throws if the server cannot read it
  const draft = readDraft();
  const own = withoutSampleFiles(draft);
  const hasSampleText = isSampleText(draft.document);
  replaceDraft({ document: hasSampleText ? "" : draft.document, pictures: [...own.pictures, ...added], file: file ?? own.file });
  tell(hasSampleText || hasSampleFiles(draft) ? "The example's document was taken out. Its instruction and shape are still below." : "");
}

const hasSampleFiles = ({ pictures, file }) => [file, ...pictures].some((each) => each?.isSample);

function withoutSampleFiles({ pictures, file }) {
  return { pictures: pictures.filter((each) => !each.isSample), file: file?.isSample ? null : file };
}

function dataUrl(blob, name) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${name} cannot be read.`));
    reader.readAsDataURL(blob);
  });
}

/** `onFiles` gets what is dropped on the page, pasted or chosen. */
export function watchIntake(onFiles) {
  byId("add-picture").onclick = () => byId("picture-file").click();
  byId("picture-file").onchange = ({ target }) => {
    onFiles([...target.files]);
    target.value = "";
  };
  document.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  document.ondrop = (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    onFiles([...event.dataTransfer.files]);
  };
  // Text that is copied from a document may come with a picture of itself.
  document.onpaste = ({ clipboardData }) => {
    if (!clipboardData.types.includes("text/plain")) onFiles([...clipboardData.files]);
  };
  documentEditor.textarea.addEventListener("input", () => {
    if (!hasSampleFiles(readDraft())) return;
    replaceDraft(withoutSampleFiles(readDraft()));
    tell("The example's picture was taken out. Undo brings it back.");
  });
}
