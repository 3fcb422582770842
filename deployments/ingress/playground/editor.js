// A textarea in which stretches of text can be marked.

import { element } from "./dom.js";
import { wholeCharacters } from "./text.js";

export class Editor {
  constructor(textarea) {
    this.textarea = textarea;
    this.copy = element("div", { ariaHidden: "true" });
    textarea.before(this.copy);
    textarea.addEventListener("input", () => this.mark([]));
  }

  get text() {
    return this.textarea.value;
  }

  set text(text) {
    if (text !== this.text) this.textarea.value = text;
    this.mark([]);
  }

  /**
   * Each of `ranges` has a `start`, an `end` and perhaps a `className`. Of two that overlap, the first wins.
   */
  mark(ranges) {
    const text = `${this.text} `; // so that the very end can be marked, and a last empty line has height
    let at = 0;
    this.copy.replaceChildren();
    for (const { className = "", ...range } of ranges.toSorted((a, b) => a.start - b.start)) {
      const { start, end } = wholeCharacters(text, range);
      if (start < at) continue;
      this.copy.append(text.slice(at, start), element("mark", { className }, text.slice(start, end)));
      at = end;
    }
    this.copy.append(text.slice(at));
  }

  /** Scrolls only the editor, since scrolling the page would move the field from under the pointer. */
  revealMark() {
    const frame = this.copy.parentElement;
    const top = this.copy.querySelector("mark")?.offsetTop ?? frame.scrollTop;
    if (top < frame.scrollTop || top > frame.scrollTop + frame.clientHeight - 30) {
      frame.scrollTop = top - frame.clientHeight / 2;
    }
  }

  select(range) {
    const { start, end } = wholeCharacters(this.text, range);
    this.textarea.setSelectionRange(start, end);
    this.textarea.focus();
  }

  lineOf(offset) {
    return this.text.slice(0, offset).split("\n").length;
  }
}
