// Sends a request, and fills the views of its reply as that streams.

import { call, stream } from "./api.js";
import { byId, counted, element } from "./dom.js";
import { showFields } from "./fields.js";
import { TokenView } from "./tokens.js";

const STATUSES = {
  satisfied: "It is valid.",
  closed_early: "It is valid, but was ended early.",
  substituted: "It is valid, but one value was supplied.",
};

const emptyAnswer = () => ({ thought: "", content: "", calls: [] });
let promptsAsked = 0;

export function say(...words) {
  byId("status").className = "";
  byId("status").replaceChildren(...words);
}

export function complain(error) {
  const hasText = byId("answer-text").textContent.trim() || !byId("thought").hidden;
  say(error.message, hasText ? " This answer is unfinished." : "");
  byId("status").className = "bad";
}

/** Call before anything that can fail, so that no view shows an old answer beside a new error. */
export function clearReply() {
  say();
  showText(emptyAnswer());
  showFields([], emptyAnswer());
  new TokenView();
  promptsAsked++;
  byId("prompt-size").textContent = byId("prompt-text").textContent = "";
}

/** `draft` is what `body` was made from. */
export async function ask(body, { file, pictures }, signal) {
  const answer = emptyAnswer();
  const [{ content }] = body.messages;
  const message = Array.isArray(content) ? content.at(-1).text : content;
  const tokens = new TokenView();
  const began = performance.now();
  let last, usage, phase;
  showPrompt(body);
  say("Reading the prompt. A model that was at rest must start first.");
  for await (const chunk of stream("v1/chat/completions", { ...body, token_trace: true }, signal)) {
    [last] = chunk.choices;
    usage = chunk.usage;
    add(answer, last.delta);
    showText(answer);
    tokens.add(last.token_trace);
    const isThinking = Boolean(answer.thought) && !answer.content && !answer.calls.length;
    const now = isThinking ? "Thinking…" : "Writing…";
    if (now !== phase) {
      say((phase = now));
      byId("thought").open = isThinking;
    }
  }
  showFields(last.fields ?? [], answer, { message, file, pictures });
  const remarks = [
    STATUSES[last.constraint_status] ?? (last.finish_reason === "length" && "It was cut at Max tokens."),
    last.reasoning_status === "truncated" && "Its thought was cut short.",
  ];
  report(last.constraint_status, remarks, usage, began);
}

export async function extract(body, { file, pictures }, signal) {
  const began = performance.now();
  byId("prompt-text").textContent = "The file is read in windows, each with a prompt of its own.";
  say("Reading the file.");
  for await (const event of stream("v1/extract", body, signal)) {
    if (event.type === "extraction.progress") {
      say(`Read ${event.done} of ${counted(event.total, "window")}.`);
    } else {
      const answer = { ...emptyAnswer(), content: JSON.stringify(event.value, null, 2) };
      showText(answer);
      showFields(event.fields, answer, { file, pictures });
      report(event.status, [STATUSES[event.status]], event.usage, began);
    }
  }
}

function report(status, remarks, usage, began) {
  const seconds = ((performance.now() - began) / 1000).toFixed(1);
  say(
    status ? element("span", { className: `badge ${status === "satisfied" ? "good" : "warn"}` }, status) : "",
    ` ${remarks.filter(Boolean).join(" ")} ${counted(usage.completion_tokens, "token")} in ${seconds} s.`,
  );
}

function add(answer, delta) {
  answer.thought += delta.reasoning ?? "";
  answer.content += delta.content ?? "";
  for (const { index, function: piece } of delta.tool_calls ?? []) {
    answer.calls[index] ??= { name: piece.name, arguments: "" };
    answer.calls[index].arguments += piece.arguments;
  }
}

function showText({ thought, content, calls }) {
  byId("thought").hidden = !thought;
  follow(byId("thought").querySelector("p"), thought);
  const lines = [content, ...calls.map((each) => `${each.name}(${each.arguments})`)];
  follow(byId("answer-text"), lines.filter(Boolean).join("\n") || " ");
}

/** Keeps the end of a growing text in sight, unless the reader has scrolled back. */
function follow(box, text) {
  const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 2;
  box.textContent = text;
  if (wasAtEnd) box.scrollTop = box.scrollHeight;
}

async function showPrompt(body) {
  const number = ++promptsAsked;
  let size = "", text;
  try {
    const { tokens } = await call("tokenize", body);
    text = (await call("detokenize", { model: body.model, tokens })).prompt;
    size = counted(tokens.length, "token");
  } catch (error) {
    text = error.message;
  }
  if (number !== promptsAsked) return;
  byId("prompt-size").textContent = size;
  byId("prompt-text").textContent = text;
}
