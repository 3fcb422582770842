// Calls the server that sent this page, and asks the user for the API key when the server wants one.

import { byId } from "./dom.js";
import { written } from "./json.js";

export class Refusal extends Error {
  constructor({ message, param }, status) {
    super(message);
    Object.assign(this, { param, status });
  }
}

const KEY = "gramserve-key";
let asking = null;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export const call = async (path, body, signal) => (await send(path, body, signal)).json();

export async function* stream(path, body, signal) {
  const response = await send(path, { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  const read = () => reader.read().catch((error) => (signal.aborted ? Promise.reject(error) : { done: true }));
  for (let piece; !(piece = await read()).done; ) {
    const events = (unread + piece.value).split("\n\n");
    unread = events.pop();
    for (const data of events.map((event) => event.replace(/^(event: .*\n)?data: /, ""))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Refusal(chunk.error);
      yield chunk;
      if (chunk.type === "extraction.completed") return;
    }
  }
  throw new Error("The connection broke.");
}

async function send(path, body, signal) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    // A header holds bytes, and the server compares the key's UTF-8.
    const bytes = String.fromCharCode(...new TextEncoder().encode(key ?? ""));
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${bytes}` }) };
    const request = { headers, signal, ...(body && { method: "POST", body: written(body) }) };
    const response = await fetch(path, request).catch((error) => {
      throw signal?.aborted ? error : new Error("The server does not answer.");
    });
    if (response.ok) return response;
    if (response.status === 401 && (key !== sessionStorage.getItem(KEY) || (await askForKey(key)))) continue;
    const reply = await response.json().catch(() => ({}));
    throw new Refusal(reply.error ?? { message: `The server answers ${response.status}.` }, response.status);
  }
}

/** Calls that are refused at the same time share one dialog. */
function askForKey(refused) {
  const dialog = byId("key-dialog");
  asking ??= new Promise((resolve) => {
    byId("key-hint").textContent = refused ? "That key was refused." : "It is kept until this tab closes.";
    dialog.returnValue = byId("key").value = "";
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem(KEY, byId("key").value.trim());
      asking = null;
      resolve(Boolean(dialog.returnValue));
      if (dialog.returnValue) document.dispatchEvent(new Event("keyentered"));
    };
    dialog.showModal();
  });
  return asking;
}
