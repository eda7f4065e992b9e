// Line and bar charts.

import { h, nodes } from "./dom.js";
import { number, short } from "./format.js";

/** How many samples a line spans. */
export const SPAN = 120;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.append(...nodes(children));
  return element;
}

/** The least of 1, 2 or 5 times a power of ten that is not below `value`. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/** The newest sample is at the right. @param {Record<string, number[]>} series */
export function lines(series) {
  const all = Object.entries(series);
  const top = ceiling(Math.max(10, ...all.flatMap(([, values]) => values)));
  const legend = all.map(([name, values], index) => h("span", { className: `series-${index}` }, `${name} ${number(values.at(-1) ?? 0)}`));
  const grid = [0, 50, 100].map((y) => [
    shape("line", { x1: 0, x2: "100%", y1: `${y}%`, y2: `${y}%` }),
    y < 100 && shape("text", { x: 0, y: `${y}%`, dy: 14 }, short(top * (1 - y / 100))),
  ]);
  const plots = all.map(([, values], index) => {
    const points = values.map((value, at) => `${SPAN - values.length + at + 1},${1 - value / top}`).join(" ");
    return shape("polyline", { class: `series-${index}`, points });
  });
  const plot = shape("svg", { viewBox: `0 0 ${SPAN} 1`, preserveAspectRatio: "none", overflow: "visible" }, plots);
  return [h("p", { className: "legend" }, legend), shape("svg", { class: "chart", "aria-hidden": "true" }, grid, plot)];
}

/** One bar for each index. @param {number[]} values */
export function bars(values) {
  const [top, width] = [Math.max(1, ...values), 100 / values.length];
  const columns = values.map((value, index) => {
    const [middle, height] = [`${(index + 0.5) * width}%`, value ? Math.max(1, (72 * value) / top) : 0];
    return [
      shape("rect", { x: `${(index + 0.15) * width}%`, width: `${0.7 * width}%`, y: `${85 - height}%`, height: `${height}%` }),
      value > 0 && shape("text", { x: middle, y: `${82 - height}%`, "text-anchor": "middle" }, short(value)),
      shape("text", { x: middle, y: "98%", "text-anchor": "middle" }, String(index)),
    ];
  });
  const label = values.map((value, index) => `${index}: ${value}`).join(", ");
  return shape("svg", { class: "chart", role: "img", "aria-label": label }, shape("line", { x1: 0, x2: "100%", y1: "85%", y2: "85%" }), columns);
}
