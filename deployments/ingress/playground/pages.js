// The file of a request: a PDF or a scan. One page is drawn at a time, with the boxes of a value's source.

import { call } from "./api.js";
import { byId, element } from "./dom.js";

let file = null;

/** As a part of a request, if there is one. */
export const filePart = () => file?.part;

export function removeFile() {
  file = null;
  byId("pages").hidden = true;
  byId("document").parentElement.hidden = false;
}

export async function takeFile(name, url) {
  const part = { type: "file", file: { filename: name, file_data: url } };
  const { page_count: count, image } = await call("v1/extract/page", { document: part, page: 1 });
  file = { part, count, images: new Map([[1, image]]) };
  byId("pages").hidden = false;
  byId("document").parentElement.hidden = true;
  await showPage(1);
}

export async function showPage(number, boxes = []) {
  const shown = Object.assign(file, { number, boxes });
  if (!shown.images.has(number)) {
    shown.images.set(number, call("v1/extract/page", { document: shown.part, page: number }).then(({ image }) => image));
  }
  const image = await Promise.resolve(shown.images.get(number)).catch((error) => {
    shown.images.delete(number);
    throw error;
  });
  if (shown !== file || shown.boxes !== boxes) return; // another page was asked for in the meantime
  const drawn = element("img", { src: image, alt: `Page ${number}` });
  await drawn.decode();
  byId("page").replaceChildren(drawn, ...boxes.map(markAt));
  byId("page-number").textContent = `${shown.part.file.filename}, page ${number} of ${shown.count}`;
  byId("previous-page").disabled = number === 1;
  byId("next-page").disabled = number === shown.count;
  const frame = byId("page").parentElement;
  if (boxes.length) frame.scrollTop = boxes[0][1] * frame.scrollHeight - frame.clientHeight / 2;
}

function markAt([left, top, right, bottom]) {
  const mark = element("mark");
  for (const [side, share] of Object.entries({ left, top, width: right - left, height: bottom - top })) {
    mark.style.setProperty(side, `${share * 100}%`);
  }
  return mark;
}

export function turnPages(onChange, onError) {
  byId("previous-page").onclick = () => showPage(file.number - 1).catch(onError);
  byId("next-page").onclick = () => showPage(file.number + 1).catch(onError);
  byId("remove-file").onclick = () => {
    removeFile();
    onChange();
  };
}
