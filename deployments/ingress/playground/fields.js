// Lists an answer's fields. The field under the pointer shows its source and its alternatives.

import { byId, counted, element, unseen } from "./dom.js";
import { places } from "./json.js";
import { lightSource, unlightSource } from "./source.js";

const DOUBTFUL = 0.7;
const MOST_ALTERNATIVES = 6;
const ORIGINS = {
  model: "The model chose this value.",
  forced: "The shape allowed no other value.",
  overruled: "The model wanted something that the shape does not allow.",
  closed_early: "The value was ended early, by the budget or to cut a loop.",
  substituted: "The model kept failing a check, so this value was supplied.",
};

const detail = element("div", { id: "field-detail" });

/** `answer` has the reply's `content` and `calls`, and `sent` is what its sources refer to. */
export function showFields(fields, answer, sent) {
  byId("assessment").hidden = !fields.length;
  hideDetail();
  unlightSource();
  const values = [answer.content, ...answer.calls.map((call) => call.arguments)].map(valuesIn);
  const rows = fields.map((field) => {
    const value = field.absent
      ? element("em", { className: "value" }, isListEnd(field) ? "no more items" : "left out")
      : element("code", { className: "value" }, values[(field.call ?? -1) + 1](field.pointer));
    const row = element(
      "button",
      { type: "button", className: "field" },
      nameOf((answer.calls[field.call]?.name ?? "") + field.pointer || "answer"),
      value,
      share(field.confidence, "confidence", field.confidence < DOUBTFUL),
      element("span", { className: `badge ${["model", "forced"].includes(field.origin) ? "" : "warn"}` }, field.origin),
    );
    const show = () => showDetail(row, field, sent);
    row.onclick = show;
    // A tap gives focus before its click, and a detail that opened then would move the row from under the finger.
    row.onfocus = () => row.matches(":focus-visible") && show();
    // Use pointermove, not pointerenter: rows also pass under a resting mouse when the keyboard scrolls.
    row.onpointermove = ({ pointerType }) => pointerType === "mouse" && show();
    row.onpointerleave = row.onblur = () => isFloating() && row.nextSibling && hideDetail();
    return element("li", {}, row);
  });
  byId("fields").replaceChildren(...rows);
}

export function hideDetail() {
  detail.previousSibling?.removeAttribute("aria-describedby");
  detail.remove();
}

/** With a mouse the detail floats over the rows, since making room would move them from under the pointer. */
const isFloating = () => getComputedStyle(detail).position === "absolute";
const isListEnd = ({ pointer }) => pointer.endsWith("/-");

/** A long pointer wraps between its steps, and the last one stands out. */
function nameOf(pointer) {
  const steps = pointer.split(/(?=\/)/);
  const last = steps.splice(steps.at(-1) === "/-" ? -2 : -1).join("");
  return element("code", { className: "name" }, ...steps.flatMap((each) => [each, element("wbr")]), element("b", {}, last));
}

function valuesIn(text) {
  try {
    const known = places(text);
    return (pointer) => text.slice(known.get(pointer)?.start, known.get(pointer)?.end);
  } catch {
    return () => text; // a regex's answer is one field, and no JSON
  }
}

function share(probability, meaning, isLow = false) {
  const bar = element("i");
  bar.style.setProperty("--share", `${probability * 100}%`);
  const percent = `${Math.round(probability * 100)}%`;
  return element("span", { className: isLow ? "share low" : "share" }, bar, unseen(meaning), percent);
}

function showDetail(row, field, sent) {
  if (row.nextSibling) return;
  const { top } = row.getBoundingClientRect();
  hideDetail();
  unlightSource();
  detail.replaceChildren(
    ...(field.source ? lightSource(field.source, sent) : []),
    element("p", {}, remarksOn(field, sent).filter(Boolean).join(" ")),
    ...alternativesOf(field),
  );
  detail.className = "";
  row.after(detail);
  row.setAttribute("aria-describedby", detail.id);
  if (isFloating()) {
    const { bottom, height } = detail.getBoundingClientRect();
    detail.classList.toggle("above", bottom > innerHeight && top > height);
  } else {
    scrollBy(0, row.getBoundingClientRect().top - top); // closing a detail further up may have moved this row
    detail.scrollIntoView({ block: "nearest" });
  }
}

function remarksOn(field, { pictures }) {
  const { origin, absent, source, invented, left_out: leftOut } = field;
  if (!absent) {
    return [
      ORIGINS[origin],
      !source && (pictures.length ? "It has no source, which a picture cannot give." : "It does not stand in the text."),
      source?.partial && "Its source is only a part of a phrase.",
      invented && `The text does not give its ${new Intl.ListFormat("en").format(invented)}.`,
    ];
  }
  return [
    isListEnd(field) ? "The list ends here." : "The answer lacks this key.",
    origin === "closed_early" && "It was ended early, by the budget or to cut a loop.",
    leftOut && `The merge dropped ${counted(leftOut.length, "row")}, for want of a source or of room.`,
    `The confidence is the chance that the model meant to write nothing ${isListEnd(field) ? "more" : "for it"}.`,
  ];
}

function alternativesOf({ alternatives = [] }) {
  const shown = alternatives.slice(0, MOST_ALTERNATIVES).map(({ value, probability }) =>
    element("li", { className: "alternative" }, element("code", {}, JSON.stringify(value)), share(probability, "probability")),
  );
  const others = alternatives.length - shown.length;
  return [
    shown.length ? element("ul", { ariaLabel: "Alternatives" }, ...shown) : "",
    others ? element("small", {}, `and ${counted(others, "less likely value")}`) : "",
  ];
}
