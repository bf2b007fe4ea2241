// Unpacks the frames and stacks that src/render/html.c writes, and words them.
/* global element, pageData, seriesColour */
/* exported report, sourceFrames, stackOf, placeName, sourceOf, category, stackView */
"use strict";

const report = pageData();

const sourceFrames = report.frames.map(([file, name, line, quote, isFound, isUsers]) => ({
  file: report.texts[file],
  name: report.texts[name],
  line,
  source: isFound ? report.texts[quote] : "",
  absence: isFound ? "" : report.texts[quote],
  isUsers,
}));

/** Outermost first. */
function stackOf(call) {
  const stack = [];
  for (; call >= 0; call = report.calls[call][0]) stack.push(sourceFrames[report.calls[call][1]]);
  return stack.reverse();
}

function placeName({ file, line, name }) {
  return file ? `${file.split("/").at(-1)}${line ? `:${line}` : ""}` : name;
}

function sourceOf({ source, absence }) {
  return source ? element("code", {}, source) : element("i", { class: "faint" }, absence);
}

const CATEGORIES = {
  parameter: { name: "parameter", colour: seriesColour(2) },
  gradient: { name: "gradient", colour: seriesColour(5) },
  optimizer_state: { name: "optimizer state", colour: seriesColour(4) },
  saved_for_backward: { name: "saved for backward", colour: seriesColour(1) },
  buffer: { name: "module buffer", colour: seriesColour(6) },
  temporary: { name: "temporary", colour: seriesColour(3) },
  array: { name: "array", colour: seriesColour(0) },
  heap: { name: "heap block", colour: seriesColour(7) },
  mapping: { name: "anonymous mapping", colour: seriesColour(7) },
  pool: { name: "pool", colour: seriesColour(6) },
  driver: { name: "driver", colour: seriesColour(4) },
  mapped_file: { name: "mapped file", colour: "var(--neutral)" },
};

/** What buffers are for, or else what kind they are. */
function category({ role, kind }) {
  return CATEGORIES[role] ?? CATEGORIES[kind] ?? CATEGORIES.array;
}

/** As a traceback reads: the innermost call last. */
function stackView(stack) {
  const rows = stack.map((frame) =>
    element(
      "div",
      { class: frame.isUsers ? "users" : "faint" },
      element("span", { title: frame.file }, placeName(frame), frame.file && ` in ${frame.name}`),
      sourceOf(frame),
    ),
  );
  return element("div", { class: "stack" }, rows.length ? rows : "No stack was recorded.");
}
