// The run's memory over time: one chart for the host, and one for devices, each with its limit.
/* global element, card, timeChart, seriesColour, formatSize, formatDuration, report */
/* exported timelineCard */
"use strict";

const MOST_LANES = 6;
const SPAN_KINDS = {
  compile: { key: "compiles", colour: seriesColour(3) },
  execute: { key: "model calls", colour: seriesColour(2) },
  phase: { key: "spans", colour: seriesColour(6) },
  failed: { key: "failures", colour: "var(--alarm)" },
};

/** Each process's lanes go below those of the one before. */
function spanBands() {
  const keyOf = (span) => span.pid * 1000 + span.lane;
  const lanes = [...new Set(report.spans.map(keyOf))]
    .slice(0, MOST_LANES)
    .sort((one, other) => one - other);
  const bands = report.spans.map((span) => {
    const state = span.open ? ", still open" : span.failed ? ", failed" : "";
    const peak = span.peak_array_bytes
      ? `; arrays rose by ${formatSize(span.peak_array_bytes)}`
      : "";
    return {
      name: span.kind === "phase" ? span.name : `${span.kind} ${span.name}`,
      lane: lanes.indexOf(keyOf(span)),
      begin: span.begin_ns / 1e9,
      end: span.end_ns / 1e9,
      ...SPAN_KINDS[span.failed ? "failed" : span.kind],
      notes: element(
        "div",
        {},
        `${formatDuration((span.end_ns - span.begin_ns) / 1e9)} in pid ${span.pid}${state}${peak}`,
      ),
    };
  });
  return bands.filter((band) => band.lane >= 0);
}

function timelineCharts() {
  const { timeline, limit, gpu_capacity_bytes: capacity } = report.job;
  const times = timeline.map((point) => point.time_ns / 1e9);
  const line = (name, key, colour, isFilled) => ({
    name,
    colour,
    isFilled,
    values: timeline.map((point) => point[key]),
  });
  const ceiling = (name, bytes) => ({
    name,
    colour: "var(--alarm)",
    values: times.map(() => bytes),
    isLimit: true,
  });
  const used = (...series) => series.filter((candidate) => candidate?.values.some(Boolean));
  const host = used(
    line("resident", "resident_bytes", "var(--faint)", true),
    line("arrays", "array_bytes", seriesColour(0), true),
    line("large blocks allocated", "heap_bytes", seriesColour(7)),
    limit &&
      ceiling(
        limit.kind === "machine" ? "the machine's memory" : `limit (${limit.where})`,
        limit.bytes,
      ),
  );
  const devices = used(
    line("taken from the driver", "gpu_bytes", "var(--faint)", true),
    line("arrays", "device_array_bytes", seriesColour(0), true),
  );
  const bands = spanBands();
  const until = Math.max(times.at(-1), ...bands.map((band) => band.end));
  const hostChart = timeChart(times, host, bands);
  if (!devices.length) return hostChart;
  const capacities = used(ceiling("the GPUs' memory", capacity));
  return [
    element("h3", {}, "Devices"),
    timeChart(times, [...devices, ...capacities], [], until),
    element("h3", {}, "Host"),
    hostChart,
  ];
}

function timelineCard() {
  const hint = element("span", { class: "faint hint" }, "Drag to zoom, and click to go back.");
  const absence = "The run was too short to sample, or nothing watched it.";
  return report.job.timeline.length > 1
    ? card("timeline", "Memory over time", hint, timelineCharts())
    : card("timeline", "Memory over time", null, element("p", { class: "faint" }, absence));
}
