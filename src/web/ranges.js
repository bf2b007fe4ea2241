// A chart with one row for each group: a dot for a value, on a bar for its range.
/* global element, svgElement */
/* exported rangeChart, decimalStep, binaryStep */
"use strict";

const RANGE_TICKS = 4;

function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function binaryStep(least) {
  return Math.max(1, 2 ** Math.ceil(Math.log2(least)));
}

/**
 * A row is {label, low, value, high, text, colour}, and what is unknown is null. `stepFor` rounds
 * the distance between ticks up. A range that dwarfs every value is cut off at the edge.
 */
function rangeChart(title, rows, stepFor, formatTick) {
  const largest = (key) => Math.max(0, ...rows.map((row) => row[key] ?? 0));
  const most = Math.min(largest("high"), 16 * largest("value") || Infinity) || 1;
  const step = stepFor(most / RANGE_TICKS);
  const ticks = Array.from({ length: Math.ceil(most / step) + 1 }, (_, at) => at * step);
  const x = (value) => `${100 * Math.min(1, value / ticks.at(-1))}%`;
  const drawRow = ({ label, low, value, high, text, colour }) => [
    element("span", { title: label }, label),
    svgElement(
      "svg",
      { role: "img", "aria-label": text, style: `color: ${colour}` },
      ticks.map((tick) =>
        svgElement("line", { class: "grid", x1: x(tick), x2: x(tick), y2: "100%" }),
      ),
      high !== null &&
        svgElement("line", {
          class: "range",
          x1: x(low ?? high),
          x2: x(high),
          y1: "50%",
          y2: "50%",
        }),
      value !== null && svgElement("circle", { cx: x(value), cy: "50%", r: 4.5 }),
    ),
    element("span", { class: "number" }, text),
  ];
  const labels = ticks.map((tick) =>
    svgElement("text", { x: x(tick), y: 16, "text-anchor": "middle" }, formatTick(tick)),
  );
  const axis = largest("high") > 0 && [element("span"), svgElement("svg", {}, labels)];
  return element(
    "div",
    {},
    element("h3", {}, title),
    element("div", { class: "ranges" }, rows.map(drawRow), axis),
  );
}
