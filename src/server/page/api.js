// Calls to the server, and the form that asks for its API key.

import { byId } from "./dom.js";
import { notify, withdraw } from "./notices.js";

let key = "";
try {
  key = sessionStorage.getItem("key") ?? "";
} catch {
  // A browser that blocks storage asks for the key after each reload.
}

export const isLocked = () => !byId("unlock").hidden;

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("key").value;
  byId("unlock").hidden = true;
  byId("message").focus();
  withdraw("key");
  try {
    sessionStorage.setItem("key", key);
  } catch {
    notify("key", "This browser cannot keep the key, so a reload will ask for it again.");
  }
});

// OpenAI's errors are objects, Ollama's are strings, and a proxy's may not be JSON.
async function errorOf(response) {
  const { error } = await response.json().catch(() => ({}));
  return new Error(error?.message ?? error ?? `the server answered with status ${response.status}`);
}

async function call(path, options = {}) {
  const sent = key;
  const headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error instanceof TypeError ? new Error("the server does not answer") : error;
  });
  if (response.status === 401 && sent === key) {
    byId("unlock").hidden = false;
    if (sent) notify("key", "The server refused that key.");
  }
  if (!response.ok) throw await errorOf(response);
  byId("unlock").hidden = true;
  return response;
}

// Ollama's API adds a tag to a name that has none.
async function listed(path) {
  const { models } = await (await call(path)).json();
  return models.map((model) => ({ ...model, name: model.name.replace(/:latest$/, "") }));
}

export const allModels = () => listed("api/tags");
export const loadedModels = () => listed("api/ps");

// A metric with labels is summed over them.
export async function metrics() {
  const text = await (await call("metrics", { signal: AbortSignal.timeout(30_000) })).text();
  const sums = {};
  for (const [, name, value] of text.matchAll(/^sluice_(\w+)(?:\{.*\})? (\S+)$/gm)) {
    sums[name] = (sums[name] ?? 0) + Number(value);
  }
  return sums;
}

// Yields the chunks of a streamed chat completion.
export async function* complete(request, signal) {
  const body = JSON.stringify({ ...request, stream: true, return_progress: true });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read; !(read = await reader.read()).done; ) {
    const events = (pending + read.value).split("\n\n");
    pending = events.pop();
    for (const event of events.filter((each) => each.startsWith("data: "))) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("the connection was lost");
}
