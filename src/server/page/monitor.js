// Reads the server's metrics each second, and shows its speed, reuse and memory.

import { isLocked, metrics } from "./api.js";
import { byId, count } from "./dom.js";
import { notify, withdraw } from "./notices.js";
import { plot, SPAN_MS } from "./plots.js";

const RATE_READINGS = 4; // a pass can take seconds, so a rate spans several readings

const size = (bytes) => (bytes >= 1e9 ? `${(bytes / 1e9).toFixed(1)} GB` : `${count(bytes / 1e6)} MB`);
const speed = (rate) => `${rate > 0 && rate < 10 ? rate.toFixed(1) : count(rate)} tokens/s`;

let readings = [];
let points = [];

function addReading(now) {
  const last = readings.at(-1) ?? now;
  const first = readings[0] ?? now;
  const growth = (name, since) => Math.max(0, now[name] - since[name]) || 0;
  const rate = (name) => growth(name, first) / ((now.time - first.time) / 1000 || 1);
  const reused = growth("reused_tokens_total", last);
  points.push({
    start: last.time,
    end: now.time,
    decode: rate("generated_tokens_total"),
    prefill: rate("prefilled_tokens_total"),
    reused,
    prompts: reused + growth("prefilled_tokens_total", last),
  });
  points = points.filter((point) => point.end > now.time - SPAN_MS);
  readings = [...readings, now].slice(-RATE_READINGS);
}

function show(now) {
  const prompts = now.reused_tokens_total + now.prefilled_tokens_total;
  const shown = {
    "#decode b": speed(points.at(-1).decode),
    "#prefill b": speed(points.at(-1).prefill),
    "#reused b": prompts ? `${count((100 * now.reused_tokens_total) / prompts)}% of prompts` : "–",
    "#requests": `${now.requests_running ?? 0} run, ${now.requests_waiting ?? 0} wait`,
    "#state": now.state_limit_bytes ? `${size(now.state_bytes)} / ${size(now.state_limit_bytes)}` : "–",
    "#memory": size(now.resident_bytes),
  };
  for (const [selector, text] of Object.entries(shown)) document.querySelector(selector).textContent = text;
  plot(byId("decode"), points, ["decode"], "tokens a second");
  plot(byId("prefill"), points, ["prefill"], "tokens a second");
  plot(byId("reused"), points, ["prompts", "reused"], "prompt tokens");
}

// Awaits `onContact` at the start, and again after each time that the server was not watched.
export async function watch(onContact) {
  let problem = "";
  while (true) {
    try {
      if (document.hidden || isLocked()) {
        readings = [];
      } else {
        const now = { ...(await metrics()), time: performance.now() };
        if (!readings.length) await onContact();
        addReading(now);
        show(now);
        withdraw("server");
        problem = "";
      }
    } catch (error) {
      readings = [];
      if (!isLocked() && error.message !== problem) notify("server", `No contact: ${error.message}.`);
      problem = error.message;
    }
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}
