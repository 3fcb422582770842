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

export function say(...words) {
  byId("status").className = "";
  byId("status").replaceChildren(...words);
}

export function complain(error) {
  say(error.message);
  byId("status").className = "bad";
}

export async function ask(body, documentEditor, signal) {
  const answer = { thought: "", content: "", calls: [] };
  const [{ content }] = body.messages;
  const message = Array.isArray(content) ? content.at(-1).text : content;
  const tokens = new TokenView();
  const began = performance.now();
  let last, usage;
  showText(answer);
  showFields([], answer, message, documentEditor);
  showPrompt(body);
  say("Reading the prompt. A model that was at rest must start first.");
  for await (const chunk of stream("v1/chat/completions", { ...body, token_trace: true }, signal)) {
    if (!last) say("Writing…");
    [last] = chunk.choices;
    usage = chunk.usage;
    add(answer, last.delta);
    showText(answer);
    tokens.add(last.token_trace);
  }
  showFields(last.fields ?? [], answer, message, documentEditor);
  report(last.constraint_status, last.finish_reason === "length", usage, began);
}

export async function extract(body, documentEditor, signal) {
  const answer = { thought: "", content: "", calls: [] };
  const began = performance.now();
  new TokenView();
  showText(answer);
  showFields([], answer, "", documentEditor);
  promptsAsked++;
  byId("prompt-size").textContent = "";
  byId("prompt-text").textContent = "The file is read in windows, each with a prompt of its own.";
  say("Reading the file.");
  for await (const event of stream("v1/extract", body, signal)) {
    if (event.type === "extraction.progress") {
      say(`Read ${event.done} of ${counted(event.total, "window")}.`);
    } else {
      answer.content = JSON.stringify(event.value, null, 2);
      showText(answer);
      showFields(event.fields, answer, "", documentEditor);
      report(event.status, false, event.usage, began);
    }
  }
}

function report(status, isCut, usage, began) {
  const seconds = ((performance.now() - began) / 1000).toFixed(1);
  const verdict = STATUSES[status] ?? (isCut ? "It was cut at Max tokens." : "");
  say(
    status ? element("span", { className: `badge ${status === "satisfied" ? "good" : "warn"}` }, status) : "",
    ` ${verdict} ${counted(usage.completion_tokens, "token")} in ${seconds} s.`,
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
  byId("thought").querySelector("p").textContent = thought;
  const lines = [content, ...calls.map((each) => `${each.name}(${each.arguments})`)];
  byId("answer-text").textContent = lines.filter(Boolean).join("\n") || " ";
}

let promptsAsked = 0;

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
