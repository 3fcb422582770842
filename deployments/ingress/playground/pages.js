// The file of a request: a PDF or a scan. One page is drawn at a time, with the boxes of a value's source.

import { call } from "./api.js";
import { byId, element } from "./dom.js";

/** The current file, with a `name` and a data `url`. */
let file = null;
/** The `number` and the `boxes` of the page that was last asked for. */
let wanted = null;
/** For each file, the server's drawings by page. */
const drawings = new WeakMap();

export const currentFile = () => file;
export const filePart = ({ name, url }) => ({ type: "file", file: { filename: name, file_data: url } });

export function setFile(given) {
  if (given === file) return;
  [file, wanted] = [given, null];
  byId("pages").hidden = !file;
  byId("document").parentElement.hidden = Boolean(file);
  byId("page").replaceChildren();
  byId("previous-page").disabled = byId("next-page").disabled = true;
  byId("page-number").textContent = file?.name ?? "";
  if (file) showPage(1);
}

export function drawPage(drawn, number) {
  if (!drawings.has(drawn)) drawings.set(drawn, new Map());
  const pages = drawings.get(drawn);
  if (!pages.has(number)) {
    pages.set(number, call("v1/extract/page", { document: filePart(drawn), page: number }));
    pages.get(number).catch(() => pages.delete(number));
  }
  return pages.get(number);
}

/** The page's picture and its marks, to be put in an element of the class `page`. */
export async function litPage(drawn, number, boxes) {
  const image = element("img", { src: (await drawPage(drawn, number)).image, alt: `Page ${number}` });
  await image.decode();
  return [image, ...boxes.map(markAt)];
}

export function centreMark(page) {
  const [frame, mark] = [page.parentElement, page.querySelector("mark")];
  if (!mark) return;
  // A mark that is wider than the frame is read from its start.
  frame.scrollLeft = mark.offsetLeft - Math.max((frame.clientWidth - mark.offsetWidth) / 2, 8);
  frame.scrollTop = mark.offsetTop - (frame.clientHeight - mark.offsetHeight) / 2;
}

export async function showPage(number, boxes = []) {
  const [shown, asked] = [file, (wanted = { number, boxes })];
  try {
    const { page_count: count } = await drawPage(shown, number);
    const parts = await litPage(shown, number, boxes);
    if (asked !== wanted) return;
    byId("page").replaceChildren(...parts);
    byId("page-number").textContent = `${shown.name}, page ${number} of ${count}`;
    byId("previous-page").disabled = number === 1;
    byId("next-page").disabled = number === count;
    byId("previous-page").onclick = () => showPage(number - 1);
    byId("next-page").onclick = () => showPage(number + 1);
    centreMark(byId("page"));
  } catch (error) {
    if (asked === wanted) byId("page-number").textContent = `Page ${number} of ${shown.name} was not drawn. ${error.message}`;
  }
}

/** Draws the first page of a file that was restored while the server was down. */
export function showMissingPage() {
  if (file && !byId("page").hasChildNodes()) showPage(1);
}

export function unlightPage() {
  if (wanted?.boxes.length) showPage(wanted.number);
}

function markAt([left, top, right, bottom]) {
  const mark = element("mark");
  for (const [side, share] of Object.entries({ left, top, width: right - left, height: bottom - top })) {
    mark.style.setProperty(side, `${share * 100}%`);
  }
  return mark;
}
