// The list of models, which is requested again until it arrives.

import { call } from "./api.js";
import { byId } from "./dom.js";

const RETRY_MS = 3000;
let models = [];
/** The model to select once the list has arrived. */
let wanted = "";
let listing, retry, onListed;

export const chosenModel = () => byId("model").value || wanted;

export function chooseModel(id) {
  wanted = id;
  byId("model").selectedIndex = Math.max(models.findIndex((each) => each.id === id), 0);
}

/** The chosen model if that takes pictures, or else the first that does, if any. */
export function modelThatSees() {
  const ids = models.filter((each) => each.max_images).map(({ id }) => id);
  return ids.includes(chosenModel()) ? chosenModel() : ids[0];
}

export const needModels = async () => models.length || listModels();

/** Shows a failure under the list, and also throws it. */
function listModels() {
  clearTimeout(retry);
  return (listing ??= fetchModels().finally(() => (listing = null)));
}

export function watchModels(onChange) {
  onListed = byId("model").onchange = onChange;
  document.addEventListener("keyentered", listModelsAgain);
  listModelsAgain();
}

export const listModelsAgain = () => void listModels().catch(() => {});

async function fetchModels() {
  try {
    models = (await call("v1/models")).data;
  } catch (error) {
    byId("model-trouble").textContent = `The models could not be listed. ${error.message}`;
    // No retry after a 401: it would reopen the key dialog that the user has just closed.
    if (error.status !== 401) retry = setTimeout(listModelsAgain, RETRY_MS);
    throw error;
  }
  const chosen = chosenModel();
  byId("model").replaceChildren(...models.map(({ id }) => new Option(id, id)));
  byId("model-trouble").textContent = "";
  chooseModel(chosen);
  onListed();
}
