// The models that can chat, and their picker.

import { allModels, loadedModels } from "./api.js";
import { byId, element, updateChildren } from "./dom.js";

let models = null; // until the server has answered

export const findModel = (name) => models?.find((model) => model.name === name);
export const canSee = (name) => Boolean(findModel(name)?.capabilities.includes("vision"));

export async function readModels() {
  const [all, loaded] = await Promise.all([allModels(), loadedModels()]);
  models = all
    .filter((model) => model.capabilities.includes("completion"))
    .map((model) => ({ ...model, isLoaded: loaded.some((other) => other.name === model.name) }));
}

// Returns `wanted` if the server has it, and otherwise prefers a model that is loaded.
export function availableModel(wanted) {
  if (!models || findModel(wanted)) return wanted;
  return (models.find((model) => model.isLoaded) ?? models[0])?.name ?? "";
}

export function showModels(chosen) {
  const option = (value, label) => element("option", [label], { value });
  const labelOf = ({ name, isLoaded }) => (isLoaded ? name : `${name} (not loaded)`);
  const options = (models ?? []).map((model) => option(model.name, labelOf(model)));
  if (!models) options.push(option(chosen, chosen || "Model"));
  else if (!findModel(chosen)) {
    options.push(option(chosen, chosen ? `${chosen} (not on this server)` : "No model here can chat"));
  }
  updateChildren(byId("model"), options);
  byId("model").value = chosen;
}
