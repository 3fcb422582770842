// The drafts that examples and files have replaced. Edits stay with their draft, so Undo loses nothing either.

import { byId } from "./dom.js";
import { readDraft, writeDraft } from "./draft.js";

const MOST_VERSIONS = 30;

/** Each version has a `draft`, and `isExample` until the draft is edited. */
let versions = [];
let at = 0;

export function readVersions() {
  const draft = readDraft();
  const isExample = versions[at].isExample && JSON.stringify(draft) === JSON.stringify(versions[at].draft);
  versions[at] = { draft, isExample };
  return { versions, at };
}

export function writeVersions(written) {
  ({ versions, at } = written);
  writeDraft(versions[at].draft);
  byId("undo").disabled = at === 0;
  byId("redo").disabled = at === versions.length - 1;
  byId("versions").hidden = versions.length === 1;
}

/** An unedited example is dropped from the history, so one Undo goes back past a series of them. */
export function replaceDraft(changes, isExample = false) {
  readVersions();
  const before = versions.slice(0, isExample && versions[at].isExample && at ? at : at + 1).slice(-MOST_VERSIONS);
  const version = { draft: { ...versions[at].draft, ...changes }, isExample };
  writeVersions({ versions: [...before, version, ...versions.slice(at + 1, at + MOST_VERSIONS)], at: before.length });
}

export function moveBy(steps) {
  writeVersions({ ...readVersions(), at: at + steps });
}
