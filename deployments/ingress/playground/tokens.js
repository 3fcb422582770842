// Shows a reply's `token_trace`, in a box for each step.

import { byId, counted, element, unseen } from "./dom.js";

export class TokenView {
  constructor() {
    this.counts = { chosen: 0, drafted: 0, forced: 0 };
    this.last = { step: 0, seconds: 0 };
    byId("steps").replaceChildren();
    this.add([]);
  }

  add(tokens) {
    for (const token of tokens) {
      if (token.step !== this.last.step || !byId("steps").lastChild) {
        const ms = Math.round((token.seconds - this.last.seconds) * 1000);
        byId("steps").append(element("li", {}, element("small", {}, `${token.step} · ${ms} ms`)));
      }
      const visible = token.token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");
      const chip = element("span", { className: `token ${token.how}`, title: token.how }, visible);
      byId("steps").lastChild.append(chip, unseen(token.how));
      this.counts[token.how]++;
      this.last = token;
    }
    for (const [how, count] of Object.entries(this.counts)) byId(`${how}-count`).textContent = count;
    const total = Object.values(this.counts).reduce((sum, count) => sum + count);
    const summary = `${counted(total, "token")} in ${counted(this.last.step, "step")}`;
    byId("step-summary").textContent = `${summary} and ${this.last.seconds.toFixed(2)} s`;
  }
}
