// The dialog for a chat's system prompt and settings. A setting has the name of its field in a request.

import { byId, element } from "./dom.js";

const NUMBERS = [
  { name: "temperature", label: "Temperature", least: 0, most: 100 },
  { name: "max_tokens", label: "Most tokens in a reply", least: 1, most: 1e7, isWhole: true },
  { name: "top_p", label: "Top-p", least: 0, most: 1 },
  { name: "top_k", label: "Top-k", least: 0, most: 1e6, isWhole: true },
  { name: "min_p", label: "Min-p", least: 0, most: 1 },
  { name: "seed", label: "Seed", least: 0, most: 2 ** 32 - 1, isWhole: true },
  { name: "repetition_penalty", label: "Repetition penalty", least: 0.01, most: 100 },
  { name: "presence_penalty", label: "Presence penalty", least: -100, most: 100 },
];

for (const { name, label, least, isWhole } of NUMBERS) {
  // A phone's keypads for numbers may have no minus sign.
  const inputMode = least < 0 ? "text" : isWhole ? "numeric" : "decimal";
  const input = element("input", [], { id: name, inputMode, placeholder: "Default", autocomplete: "off" });
  input.setAttribute("aria-describedby", `${name}-error`);
  const error = element("small", [], { id: `${name}-error`, className: "failed" });
  byId("numbers").append(element("div", [element("label", [label, input]), error]));
}

function complain(name, text) {
  byId(name).ariaInvalid = Boolean(text);
  byId(`${name}-error`).textContent = text;
}

// Returns null, and marks the fields, if any is invalid.
function readSettings() {
  const settings = byId("effort").value ? { reasoning_effort: byId("effort").value } : {};
  for (const { name, least, most, isWhole } of NUMBERS) {
    const text = byId(name).value.trim().replace(",", "."); // some keypads have only a decimal comma
    const value = (isWhole ? /^\d+$/ : /^-?\d*\.?\d+(e-\d+)?$/).test(text) ? Number(text) : NaN;
    const isValid = value >= least && value <= most;
    const rule = `Enter a ${isWhole ? "whole " : ""}number from ${least} to ${most}.`;
    complain(name, isValid || !text ? "" : rule);
    if (isValid) settings[name] = value;
  }
  const invalid = byId("numbers").querySelector("[aria-invalid=true]");
  invalid?.focus();
  return invalid ? null : settings;
}

export function editSettings({ system, settings }, onSave) {
  byId("settings-form").reset();
  byId("system").value = system;
  byId("effort").value = settings.reasoning_effort ?? "";
  for (const { name } of NUMBERS) byId(name).value = settings[name] ?? "";
  byId("settings-form").onsubmit = (event) => {
    event.preventDefault();
    const settings = readSettings();
    if (!settings) return;
    byId("settings").close();
    onSave({ system: byId("system").value, settings });
  };
  byId("settings").showModal();
}

byId("settings-form").addEventListener("reset", () => NUMBERS.forEach(({ name }) => complain(name, "")));
byId("close-settings").addEventListener("click", () => byId("settings").close());
