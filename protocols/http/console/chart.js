// Line and bar charts. Positions are percentages, so the text keeps its size at any width.

import { parameter, setParameters } from "./address.js";
import { h } from "./dom.js";
import { clock, short } from "./format.js";
import { choice } from "./forms.js";
import { redraw } from "./screen.js";

const MINUTE_MS = 60_000;
/** The minutes that a chart can span, and the minutes between its labels. */
const SPANS = new Map([[3, 1], [15, 5], [60, 15]]);
/** Samples further apart than this are not joined, because nobody knows what lay between. */
export const GAP_MS = 30_000;

/** Where the pointer is over a chart. @type {{title: string, share: number} | null} */
let pointer = null;

/** An even number that is not below `value`, so that the middle of the axis is whole too. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(2, value)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(2)}%`;

export function spanChoice() {
  /** @param {{currentTarget: HTMLSelectElement}} event */
  const oninput = ({ currentTarget }) => setParameters({ minutes: currentTarget.value });
  const options = [["", "all, up to an hour"], ...[...SPANS.keys()].map((minutes) => [String(minutes), `the last ${minutes} minutes`])];
  return h("div", { class: "inline" }, choice("Charts show", { name: "minutes", value: parameter("minutes"), oninput }, options));
}

/** @param {number} knownMs */
function minutesShown(knownMs) {
  const chosen = Number(parameter("minutes"));
  return SPANS.has(chosen) ? chosen : ([...SPANS.keys()].find((minutes) => minutes * MINUTE_MS >= knownMs) ?? 60);
}

/** @param {{title: string, series: Record<string, Point[]>, format: (value: number) => string, from: number, to: number}} chart
 * `from` and `to` are the times of the first and the last sample. */
export function lines({ title, series, format, from, to }) {
  const minutes = minutesShown(to - from);
  const [span, step] = [minutes * MINUTE_MS, (SPANS.get(minutes) ?? 1) * MINUTE_MS];
  const start = to - span;
  const all = Object.entries(series).map(([name, points]) => ({ name, points: points.filter(({ at }) => at >= start) }));
  const peak = Math.max(0, ...all.flatMap(({ points }) => points.map(({ value }) => value)));
  const top = ceiling(peak);
  const readAt = pointer?.title === title ? start + pointer.share * span : null;

  const legend = all.map(({ name, points }, index) => {
    const point = points.findLast(({ at }) => at <= (readAt ?? to) && at > (readAt ?? to) - GAP_MS);
    return h("span", { class: `series-${index}` }, `${name} `, h("b", {}, point ? format(point.value) : "–"));
  });
  const valueAxis = [0, 0.5, 1].map((share) => [
    h("line", { x1: 0, x2: "100%", y1: percent(1 - share), y2: percent(1 - share) }),
    h("text", { class: "value", x: -6, y: percent(1 - share), dy: 4, "text-anchor": "end" }, short(top * share)),
  ]);
  const timeAxis = Array.from({ length: span / step }, (_, index) => (Math.floor(start / step) + index + 1) * step).map((at) => {
    const x = percent((at - start) / span);
    return [h("line", { x1: x, x2: x, y1: 0, y2: "100%" }), h("text", { class: "time", x, y: "100%", dy: 16, "text-anchor": "middle" }, clock(at, {}))];
  });
  const plots = all.map(({ points }, index) => {
    const steps = points.map(({ at, value }, place) => {
      const position = `${((at - start) / span).toFixed(4)} ${(1 - value / top).toFixed(4)}`;
      return place > 0 && at - points[place - 1].at <= GAP_MS ? `L${position}` : `M${position}h0`;
    });
    return h("path", { class: `series-${index}`, d: steps.join("") });
  });

  /** @param {PointerEvent & {currentTarget: Element}} event */
  function onpointermove({ type, clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    pointer = type === "pointerleave" ? null : { title, share: Math.min(1, Math.max(0, (clientX - left) / width)) };
    redraw();
  }
  const label = `${title} from ${clock(Math.max(from, start))} to ${clock(to)}. The peak is ${format(peak)}.`;
  return [
    h("p", { class: "legend" }, legend, readAt !== null && h("span", { class: "quiet" }, `at ${clock(readAt)}`)),
    h("div", { class: "plot" }, h("svg", { class: "chart", role: "img", "aria-label": label, onpointermove, onpointerleave: onpointermove },
      valueAxis, timeAxis,
      h("svg", { "aria-hidden": "true", viewBox: "0 0 1 1", preserveAspectRatio: "none", overflow: "visible" }, plots),
      pointer?.title === title && h("line", { class: "pointer", x1: percent(pointer.share), x2: percent(pointer.share), y1: 0, y2: "100%" }))),
  ];
}

/** One bar for each index. @param {number[]} values */
export function bars(values) {
  const [top, width] = [Math.max(1, ...values), 1 / values.length];
  const columns = values.map((value, index) => {
    const [middle, height] = [percent((index + 0.5) * width), value ? Math.max(0.01, (0.72 * value) / top) : 0];
    return [
      h("rect", { x: percent((index + 0.15) * width), width: percent(0.7 * width), y: percent(0.86 - height), height: percent(height), rx: 2 }),
      value > 0 && h("text", { x: middle, y: percent(0.83 - height), "text-anchor": "middle" }, short(value)),
      h("text", { x: middle, y: "97%", "text-anchor": "middle" }, String(index)),
    ];
  });
  const label = values.map((value, index) => `${index}: ${value}`).join(", ");
  return h("svg", { class: "chart bars", role: "img", "aria-label": label }, h("line", { x1: 0, x2: "100%", y1: "86%", y2: "86%" }), columns);
}
