// Small plots of the last minute.

import { count, element } from "./dom.js";

export const SPAN_MS = 60_000;

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// Each point is a bar from its `start` to its `end` in time. `layers` names the values to draw, from back to
// front, and each name is also a class in the style sheet.
export function plot(figure, points, layers, unit) {
  const peak = Math.max(0, ...points.map((point) => point[layers[0]]));
  const x = (time) => (100 + (100 * (time - points.at(-1).end)) / SPAN_MS).toFixed(2);
  const y = (value) => (100 - (100 * value) / peak).toFixed(2);
  const svg = shape("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `The last minute, with a peak of ${count(peak)} ${unit}`,
  });
  for (const layer of layers) {
    const bars = points
      .filter((point) => point[layer] > 0)
      .map((point) => `M${x(point.start)} 100V${y(point[layer])}H${x(point.end)}V100Z`);
    svg.append(shape("path", { class: layer, d: bars.join("") }));
  }
  const scale = element("small", [peak ? `peak ${count(peak)}` : "idle"], { ariaHidden: true });
  figure.replaceChildren(figure.firstElementChild, svg, scale);
}
