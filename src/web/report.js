// The report's page: how the run ended, the findings and the timeline, and then one moment.
/* global element, card, choice, themeButton, formatSize, formatCount, report, sourceFrames,
   placeName, sourceOf, timelineCard, breakdownCard, modelsCard, flameCard, groupsCard */
"use strict";

const MOST_PROCESS_NOTES = 4;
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

function gpuFailureView({ text, cause, pinned_by: pins }) {
  const pinWords = (pin) =>
    `${placeName({ name: pin.function, ...pin })} pins ${formatSize(pin.pinned_bytes)}, with ${formatSize(pin.bytes)} in ${formatCount(pin.count)} arrays.`;
  const sentences = [text, ...(cause === "fragmentation" ? pins.map(pinWords) : [])];
  return sentences.map((sentence) => element("p", {}, sentence));
}

function processNotes({ pid, title, failure, gpus, doing }) {
  const size = failure?.bytes ? formatSize(failure.bytes) : "memory";
  const place = failure?.file ? ` at ${placeName(failure)}` : "";
  const onGpu = gpus[failure?.device]?.failure;
  return [
    failure &&
      note(
        failure.fatal ? "alarm" : "warning",
        `${title} (pid ${pid}) failed to allocate ${size} on ${failure.device}${place}.`,
        onGpu && gpuFailureView(onGpu),
      ),
    doing && note("neutral", `${title} (pid ${pid}) ${doing}.`),
  ];
}

/** It stands out only if memory may be why the run ended. */
function verdictView({ oom, evidence }) {
  const verdict = `Out of memory: ${oom}.`;
  return ["likely", "confirmed"].includes(oom)
    ? note("alarm", verdict, element("p", {}, evidence.join(" ")))
    : element("p", { class: "faint verdict" }, element("b", {}, verdict), ` ${evidence.join(" ")}`);
}

function findingsCard() {
  const { findings, end, gaps, moments } = report;
  const sentences = (list) => list.map((sentence) => element("p", {}, sentence));
  const calm = gaps.length || report.ended_badly ? "neutral" : "good";
  return card(
    "findings",
    "Findings",
    null,
    findings.length
      ? [
          ...Map.groupBy(findings, ({ cause, file, line }) => [cause, file, line].join()).values(),
        ].map(findingView)
      : note(calm, "No sign of a leak or of waste was found."),
    moments[0].processes.flatMap(processNotes).filter(Boolean).slice(0, MOST_PROCESS_NOTES),
    gaps.length > 0 && note("warning", "The record is incomplete.", sentences(gaps)),
    end.evidence.length > 0 && verdictView(end),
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

document.body.append(
  headerView(),
  findingsCard(),
  timelineCard(),
  ...momentCards(),
  modelsCard(report.moments[0].processes),
);
