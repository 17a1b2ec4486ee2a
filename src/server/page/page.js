import { markdown } from "./markdown.js";

const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const size = (bytes) => (bytes >= 1e9 ? `${(bytes / 1e9).toFixed(1)} GB` : `${count(bytes / 1e6)} MB`);

let history = [];
let attached = []; // the data URLs of the next message's pictures
let seesImages = false;
let running = null; // the AbortController of the reply in progress

async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  byId("unlock").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read; !(read = await reader.read()).done; ) {
    const events = (pending + read.value).split("\n\n");
    pending = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("the connection was lost");
}

// Follows the end of the conversation, unless the user has scrolled away from it.
function following(change) {
  const chat = byId("chat");
  const wasAtEnd = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40;
  change();
  if (wasAtEnd) chat.scrollTop = chat.scrollHeight;
}

class Reply {
  message = { role: "assistant", content: "", reasoning_content: "" };
  view = byId("reply").content.firstElementChild.cloneNode(true);
  #frame = 0;

  #part = (selector) => this.view.querySelector(selector);

  say(status, hasFailed = false) {
    this.#part(".status").textContent = status;
    this.#part(".status").classList.toggle("failed", hasFailed);
  }

  take({ choices: [choice], prompt_progress: progress, usage, timings }) {
    if (progress?.total && progress.done < progress.total) {
      Object.assign(this.#part("progress"), { max: progress.total, value: progress.done });
      this.say(`Reading the prompt: ${count(progress.done)} of ${count(progress.total)} tokens`);
    }
    if (choice.delta.content || choice.delta.reasoning_content) {
      this.message.content += choice.delta.content ?? "";
      this.message.reasoning_content += choice.delta.reasoning_content ?? "";
      this.say(this.message.content ? "" : "Thinking…");
      this.#frame ||= requestAnimationFrame(() => this.draw());
    }
    if (!usage) return;
    const speed = timings.decode_s > 0 ? ` at ${((usage.completion_tokens - 1) / timings.decode_s).toFixed(1)} a second` : "";
    const prompt = `${count(usage.prompt_tokens_details.cached_tokens)} of ${count(usage.prompt_tokens)} prompt tokens reused`;
    const cut = choice.finish_reason === "length" ? " · cut off, since the context is full" : "";
    this.say(`${count(usage.completion_tokens)} tokens${speed} · ${prompt}${cut}`);
  }

  draw() {
    this.#frame = 0;
    following(() => {
      this.#part("progress").hidden = true;
      this.#part("details").hidden = !this.message.reasoning_content;
      this.#part(".reasoning").textContent = this.message.reasoning_content;
      this.#part(".answer").replaceChildren(markdown(this.message.content));
    });
  }
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const picture = (url) => element("img", { src: url, alt: "A picture" });

function showAttached(urls, complaints = []) {
  attached = urls;
  const items = urls.map((url, index) => {
    const button = element("button", { className: "quiet", title: "Remove this picture" });
    button.append(picture(url));
    button.addEventListener("click", () => showAttached(attached.filter((_, other) => other !== index)));
    const item = element("li");
    item.append(button);
    return item;
  });
  byId("attached").replaceChildren(...items, ...complaints.map((text) => element("li", { textContent: text, role: "alert" })));
}

function dataUrl(file) {
  if (!seesImages) throw new Error("This model cannot see pictures.");
  if (!/^image\/(png|jpeg|webp|gif)$/.test(file.type)) throw new Error(`${file.name} is not a PNG, JPEG, WebP or GIF picture.`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("loadend", () => (reader.error ? reject(reader.error) : resolve(reader.result)));
    reader.readAsDataURL(file);
  });
}

async function attach(event, transfer) {
  if (!transfer.files.length) return;
  event.preventDefault();
  const results = await Promise.allSettled([...transfer.files].map(async (file) => dataUrl(file)));
  const complaints = new Set(results.flatMap(({ reason }) => reason?.message ?? []));
  showAttached([...attached, ...results.flatMap(({ value }) => value ?? [])], [...complaints]);
}

async function send(text, urls) {
  const messages = history;
  const question = element("article", { className: "question" });
  question.append(...urls.map(picture), text);
  const reply = new Reply();
  reply.say("Waiting…");
  byId("chat").append(question, reply.view);
  reply.view.scrollIntoView();
  const images = urls.map((url) => ({ type: "image_url", image_url: { url } }));
  messages.push({ role: "user", content: urls.length ? [...images, { type: "text", text }] : text });
  setRunning(new AbortController());
  try {
    const body = JSON.stringify({ messages, stream: true, return_progress: true });
    const response = await call("v1/chat/completions", { method: "POST", body, signal: running.signal });
    for await (const chunk of chunks(response)) reply.take(chunk);
  } catch (error) {
    const wasStopped = error.name === "AbortError";
    reply.say(wasStopped ? "Stopped" : `Failed: ${error.message}`, !wasStopped);
  }
  reply.draw();
  setRunning(null);
  if (reply.message.content) {
    messages.push(reply.message);
  } else if (messages === history) {
    // Nothing came of it, so it goes back to be edited or sent again.
    messages.pop();
    byId("message").value ||= text;
    showAttached([...urls, ...attached]);
  }
}

async function readMetrics() {
  const lines = (await (await call("metrics")).text()).matchAll(/^sluice_(\w+) (\S+)$/gm);
  return { ...Object.fromEntries([...lines].map(([, name, value]) => [name, Number(value)])), time: performance.now() };
}

function showMetrics(now, before) {
  const rate = (name) => `${count(Math.max(0, now[name] - before[name]) / ((now.time - before.time) / 1000 || 1))} tokens/s`;
  const prompts = now.reused_tokens_total + now.prefilled_tokens_total;
  const shown = {
    reading: rate("prefilled_tokens_total"),
    writing: rate("generated_tokens_total"),
    requests: `${now.requests_running} run, ${now.requests_waiting} wait`,
    reused: prompts ? `${count((100 * now.reused_tokens_total) / prompts)}% of prompts` : "–",
    state: `${size(now.state_bytes)} / ${size(now.state_limit_bytes)}`,
    memory: size(now.resident_bytes),
  };
  for (const [id, text] of Object.entries(shown)) byId(id).textContent = text;
}

async function watch() {
  const recent = []; // a pass can take seconds, so rates are over the last few readings
  while (true) {
    try {
      if (!document.hidden && byId("unlock").hidden) {
        if (!recent.length) {
          const [model] = (await (await call("v1/models")).json()).models;
          byId("model").textContent = model.slug;
          seesImages = model.input_modalities.includes("image");
        }
        if (recent.push(await readMetrics()) > 5) recent.shift();
        showMetrics(recent.at(-1), recent[0]);
      }
    } catch (error) {
      recent.length = 0;
      byId("model").textContent = error instanceof TypeError ? "the server does not answer" : error.message;
    }
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("message").value;
  if (running || !(text.trim() || attached.length)) return;
  const urls = attached;
  byId("message").value = "";
  showAttached([]);
  send(text, urls);
});
// Office programs offer copied text as a picture too, and the text is what is meant.
document.addEventListener("paste", (event) => event.clipboardData.types.includes("text/rtf") || attach(event, event.clipboardData));
document.addEventListener("drop", (event) => attach(event, event.dataTransfer));
document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("clear").addEventListener("click", () => {
  running?.abort();
  history = [];
  byId("chat").replaceChildren();
});
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value);
  byId("unlock").hidden = true;
});
watch();
