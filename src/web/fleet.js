// The page of `memtally fleet`: what got worse, then each model, the runs and the deaths.
/* global pageData, element, card, choice, themeButton, sortableTable, seriesColour, formatSize,
   formatCount, rangeChart, decimalStep, binaryStep */
"use strict";

const fleet = pageData();
const MOST_CHART_ROWS = 30;
const BREAKDOWNS = [
  { title: "By release", key: "by_release", fields: ["release"] },
  { title: "By device class", key: "by_device_class", fields: ["device_class"] },
  { title: "By both", key: "by_release_and_device_class", fields: ["release", "device_class"] },
];

function formatPercent(share) {
  return (100 * share).toLocaleString("en", { maximumSignificantDigits: 2 });
}

function formatRate(rate) {
  if (!rate) return "unknown";
  return `${formatPercent(rate.estimate)}% (${formatPercent(rate.low)}–${formatPercent(rate.high)})`;
}

function fleetHeader() {
  const { since, until, models, releases, device_classes: classes, tags } = fleet.filter;
  const lists = Object.entries({
    Model: models,
    Release: releases,
    "Device class": classes,
    Tag: tags,
  });
  const facts = [
    `Events: ${formatCount(fleet.events)}`,
    since && `Since ${since}`,
    until && `Until ${until}`,
    ...lists.map(([name, values]) => values.length && `${name} ${values.join(", ")}`),
    "Rates are shown with their 95% intervals",
  ];
  const line = element("p", { class: "faint" }, facts.filter(Boolean).join("  ·  "));
  return element(
    "header",
    {},
    element("div", {}, element("h1", {}, "Memory across the fleet"), line),
    themeButton(),
  );
}

function verdict(tone, title, text) {
  return element(
    "div",
    { class: `verdict ${tone}` },
    element("h3", {}, title),
    text && element("p", {}, text),
  );
}

function regressionView({
  model,
  release,
  per,
  of,
  before,
  after,
  compared_with,
  device_classes,
  improved_in,
}) {
  const sentences = [
    `${formatRate(after)} of ${per}s ${of === "ooms" ? "run out of memory" : "fail for other reasons"},`,
    `up from ${formatRate(before)} in ${[...new Set(compared_with)].join(" to ")}.`,
    device_classes.length && `The rise is clear on ${device_classes.join(", ")}.`,
    improved_in && `It improved in ${improved_in}.`,
  ];
  const title = `Release ${release} made ${model ?? "runs"} worse`;
  return verdict(improved_in ? "warning" : "alarm", title, sentences.filter(Boolean).join(" "));
}

function regressionsCard() {
  const none = fleet.events
    ? verdict("good", "No release is clearly worse than those before it.")
    : verdict("warning", "No events match.");
  const gaps = fleet.gaps.map((gap) => verdict("warning", "Missing", gap));
  return card(
    "regressions",
    "Releases",
    null,
    fleet.regressions.length ? fleet.regressions.map(regressionView) : none,
    gaps,
  );
}

/** A group is {label, part, isBlamed}, where `part` has the figures of one unit. */
function rateChart(title, groups, key) {
  const rows = groups.map(({ label, part: { [key]: rate }, isBlamed }) => ({
    label,
    low: rate?.low ?? null,
    value: rate?.estimate ?? null,
    high: rate?.high ?? null,
    text: formatRate(rate),
    colour: isBlamed ? "var(--alarm)" : seriesColour(0),
  }));
  return rangeChart(title, rows, decimalStep, (share) => `${formatPercent(share)}%`);
}

function sizeChart(title, groups, key, [low, high, extreme]) {
  const rows = groups.map(({ label, part: { [key]: sizes } }) => ({
    label,
    low: sizes?.[low] ?? null,
    value: sizes?.p50 ?? null,
    high: sizes?.[high] ?? null,
    text: `${formatSize(sizes?.p50)}, ${extreme} ${formatSize(sizes?.[extreme])}`,
    colour: seriesColour(2),
  }));
  return rangeChart(title, rows, binaryStep, (bytes) => formatSize(bytes).replace(".0", ""));
}

function tableOf(columns, rows, options) {
  const table = sortableTable(columns, options);
  table.setRows(rows);
  return table.node;
}

function numberColumn(title, value, format) {
  return { title, value, show: (row) => format(value(row)), isNumber: true };
}

function figuresView(groups, unit, charted = groups.slice(-MOST_CHART_ROWS)) {
  const count = (title, key) => numberColumn(title, ({ part }) => part[key], formatCount);
  const rate = (title, key) => ({
    title,
    value: ({ part }) => part[key]?.estimate ?? null,
    show: ({ part }) => formatRate(part[key]),
    isNumber: true,
  });
  const columns = [
    { title: "Group", value: ({ label }) => label },
    count(`${unit[0].toUpperCase()}${unit.slice(1)}s`, "total"),
    count("OOMs", "ooms"),
    rate("OOM rate", "oom_rate"),
    count("Failures", "failures"),
    rate("Failure rate", "failure_rate"),
  ];
  const charts = [
    rateChart(`${columns[1].title} that run out of memory`, charted, "oom_rate"),
    rateChart(`${columns[1].title} that fail for any reason`, charted, "failure_rate"),
    unit !== "run" &&
      sizeChart("Peak, from the median to p99", charted, "peak_bytes", ["p50", "p99", "max"]),
    unit !== "run" &&
      sizeChart("Memory left, from p1 to the median", charted, "remaining_bytes", [
        "p1",
        "p50",
        "min",
      ]),
  ];
  return [element("div", { class: "plots" }, charts), tableOf(columns, groups)];
}

function isBlamed(row) {
  return fleet.regressions.some(
    ({ model, release }) => model === (row.model ?? null) && release === row.release,
  );
}

/** A card that shows one of `wholes` (the models, or the runs) in one of `units`, broken down. */
function breakdownsCard(id, title, wholes, units) {
  const chosen = { whole: 0, unit: 0, breakdown: 0 };
  const body = element("div");
  const draw = () => {
    const { key, fields } = BREAKDOWNS[chosen.breakdown];
    const groups = wholes[chosen.whole][key].map((row) => ({
      label: fields.map((field) => row[field] ?? "(none)").join(" on "),
      part: row[units[chosen.unit]],
      isBlamed: isBlamed(row),
    }));
    body.replaceChildren(...figuresView(groups, units[chosen.unit]));
  };
  const choose = (what) => (index) => {
    chosen[what] = index;
    draw();
  };
  const onchange = (event) => choose("whole")(event.target.selectedIndex);
  const options = wholes.map(({ model }) => element("option", {}, model ?? "(no name)"));
  const controls = [
    units.length > 1 && element("select", { "aria-label": "Model", onchange }, options),
    units.length > 1 &&
      choice(
        units.map((unit) => `Per ${unit}`),
        0,
        choose("unit"),
      ),
    choice(
      BREAKDOWNS.map((breakdown) => breakdown.title),
      0,
      choose("breakdown"),
    ),
  ];
  draw();
  return card(id, title, controls, body);
}

function modelsCard() {
  const groups = fleet.models.map(({ model, execution }) => ({
    label: model ?? "(no name)",
    part: execution,
  }));
  return card(
    "models",
    "All models",
    null,
    figuresView(groups, "execution", groups.slice(0, MOST_CHART_ROWS)),
  );
}

function siteOf({ file, line }) {
  return file ? `${file}${line ? `:${line}` : ""}` : null;
}

function typeOf({ dtype, shape }) {
  const dimensions = Array.isArray(shape) ? `[${shape.join(", ")}]` : shape;
  return [dtype, dimensions].filter(Boolean).join(" ");
}

function deathDetails({ example }) {
  const { host, program, time, release, device_class: deviceClass, groups } = example;
  const facts = [host, program, time, release && `release ${release}`, deviceClass].filter(Boolean);
  const columns = [
    numberColumn("Held", (group) => group.bytes, formatSize),
    numberColumn("Buffers", (group) => group.count, formatCount),
    { title: "Type", value: (group) => typeOf(group) || group.kind },
    { title: "Device", value: (group) => group.device },
    { title: "Line", value: siteOf },
    { title: "Module", value: (group) => group.module },
  ];
  return [element("p", {}, facts.join("  ·  ")), groups && tableOf(columns, groups)];
}

function deathsCard() {
  const place = ({ example: { span_kind: kind, span_name: name } }) =>
    name ? `In ${kind ?? "span"} ${name}` : "Unknown";
  const columns = [
    numberColumn("Deaths", (death) => death.count, formatCount),
    numberColumn("OOMs", (death) => death.ooms, formatCount),
    { title: "Line that held most", value: (death) => siteOf(death) ?? place(death) },
    { title: "Type", value: typeOf },
    {
      title: "Example",
      value: ({ example }) => (example.run ? `run ${example.run}` : `event ${example.event}`),
    },
  ];
  const more = fleet.death_groups - fleet.deaths.length;
  const remainder =
    more > 0 &&
    element("p", { class: "faint" }, `More kinds of death: ${more}. --top 0 lists them all.`);
  return card(
    "deaths",
    "Deaths",
    null,
    tableOf(columns, fleet.deaths, { details: deathDetails }),
    remainder,
  );
}

document.body.append(
  element(
    "main",
    {},
    fleetHeader(),
    regressionsCard(),
    fleet.models.length > 0 &&
      breakdownsCard("model", "One model", fleet.models, ["execution", "load", "compile"]),
    fleet.models.length > 1 && modelsCard(),
    fleet.runs && breakdownsCard("runs", "Runs", [fleet.runs], ["run"]),
    fleet.deaths.length > 0 && deathsCard(),
  ),
);
