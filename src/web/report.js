// The report's page: how the run ended, the findings and the timeline, and then one moment.
/* global element, card, choice, themeButton, timeChart, seriesColour, formatSize, formatDuration,
   report, sourceFrames, placeName, sourceOf, breakdownCard, flameCard, groupsCard */
"use strict";

const MOST_LANES = 6;
const MOMENT_LABELS = { end: "End", now: "Now", peak: "Peak", failed: "Failure" };

function headerView() {
  const { run, job, end } = report;
  const began =
    run.start_unix_ns &&
    new Date(run.start_unix_ns / 1e6).toLocaleString("en", {
      dateStyle: "medium",
      timeStyle: "long",
    });
  const facts = [
    job.peak_resident_bytes && `Peak resident memory ${formatSize(job.peak_resident_bytes)}`,
    end.oom !== "no" && report.ended_badly && `Out of memory: ${end.oom}`,
    began && `Began ${began}`,
    `Run ${run.id}`,
  ];
  const title = element("h1", { class: report.ended_badly ? "alarm" : null }, report.headline);
  const line = element("p", { class: "faint" }, facts.filter(Boolean).join("  ·  "));
  return element("header", {}, element("div", {}, title, line), themeButton());
}

function note(tone, title, ...children) {
  return element(
    "div",
    { class: "note", style: `border-color: var(--${tone})` },
    element("h3", {}, title),
    children,
  );
}

/** Findings put code between backticks, or write it as a call. */
function withCode(sentence) {
  const pieces = sentence.split(/`([^`]+)`|((?:\w*\.)*\w+\(\))/);
  return pieces.map((piece, at) => piece && (at % 3 ? element("code", {}, piece) : piece));
}

/** Workers often have the same trouble, which is shown once. */
function findingView(alike) {
  const { headline, evidence, fix, frame, pid } = alike[0];
  const others = new Set(alike.map((finding) => finding.pid)).size - 1;
  const whose = others > 0 && ` (Process ${pid}, and ${others} more like it.)`;
  const place = sourceFrames[frame];
  return note(
    "alarm",
    headline,
    place &&
      element(
        "pre",
        {},
        element("span", { class: "faint", title: place.file }, `${placeName(place)}  `),
        sourceOf(place),
      ),
    element("p", {}, withCode(evidence), whose),
    element("p", {}, element("b", {}, "Fix: "), withCode(fix)),
  );
}

function processNotes({ pid, title, failure, doing }) {
  const size = failure?.bytes ? formatSize(failure.bytes) : "memory";
  const place = failure?.file ? ` at ${placeName(failure)}` : "";
  return [
    failure &&
      note(
        failure.fatal ? "alarm" : "warning",
        `${title} (pid ${pid}) failed to allocate ${size} on ${failure.device}${place}.`,
      ),
    doing && note("neutral", `${title} (pid ${pid}) ${doing}.`),
  ];
}

function findingsCard() {
  const { findings, end, gaps, moments } = report;
  const sentences = (list) => list.map((sentence) => element("p", {}, sentence));
  const isOom = ["likely", "confirmed"].includes(end.oom);
  return card(
    "findings",
    "Findings",
    null,
    findings.length
      ? [
          ...Map.groupBy(findings, ({ cause, file, line }) => [cause, file, line].join()).values(),
        ].map(findingView)
      : note("good", "No sign of a leak or of waste was found."),
    end.evidence.length > 0 &&
      note(isOom ? "alarm" : "neutral", `Out of memory: ${end.oom}.`, sentences(end.evidence)),
    moments[0].processes.flatMap(processNotes).filter(Boolean).slice(0, 4),
    gaps.length > 0 && note("warning", "The record is incomplete.", sentences(gaps)),
  );
}

/** Each process's lanes go below those of the one before. */
function spanBands() {
  const keyOf = (span) => span.pid * 1000 + span.lane;
  const lanes = [...new Set(report.spans.map(keyOf))]
    .slice(0, MOST_LANES)
    .sort((one, other) => one - other);
  const colours = { compile: seriesColour(3), execute: seriesColour(2), phase: seriesColour(6) };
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
      colour: span.failed ? "var(--alarm)" : colours[span.kind],
      notes: element(
        "div",
        {},
        `${formatDuration((span.end_ns - span.begin_ns) / 1e9)} in pid ${span.pid}${state}${peak}`,
      ),
    };
  });
  return bands.filter((band) => band.lane >= 0);
}

function timelineCard() {
  const { timeline, limit } = report.job;
  const line = (name, key, colour) => ({
    name,
    colour,
    values: timeline.map((point) => point[key]),
  });
  const series = [
    { ...line("resident", "resident_bytes", "var(--faint)"), isFilled: true },
    { ...line("arrays in host memory", "array_bytes", seriesColour(0)), isFilled: true },
    line("arrays on devices", "device_array_bytes", seriesColour(2)),
    line("large heap blocks", "heap_bytes", seriesColour(7)),
    limit && {
      name: limit.kind === "machine" ? "the machine's memory" : `limit (${limit.where})`,
      colour: "var(--alarm)",
      values: timeline.map(() => limit.bytes),
      isLimit: true,
    },
  ].filter((candidate) => candidate?.values.some(Boolean));
  const hint = element("span", { class: "faint hint" }, "Drag to zoom, and click to go back.");
  const times = timeline.map((point) => point.time_ns / 1e9);
  return times.length > 1
    ? card("timeline", "Memory over time", hint, timeChart(times, series, spanBands()))
    : card(
        "timeline",
        "Memory over time",
        null,
        element("p", { class: "faint" }, "The run was too short to sample, or nothing watched it."),
      );
}

function momentCards() {
  const labels = report.moments.map(({ heading }) => MOMENT_LABELS[heading.split(" ").at(-1)]);
  const holders = [breakdownCard, flameCard, groupsCard].map(() => element("span"));
  const cards = [breakdownCard, flameCard, groupsCard].map((make, at) => make(holders[at]));
  function show(index) {
    holders.forEach((holder) => holder.replaceChildren(choice(labels, index, show)));
    cards.forEach((view) => view.show(report.moments[index]));
  }
  show(0);
  return cards.map(({ node }) => node);
}

document.body.append(headerView(), findingsCard(), timelineCard(), ...momentCards());
