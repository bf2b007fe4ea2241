// Each process's resident memory in parts, its devices and its models.
/* global element, card, swatch, sortableTable, seriesColour, formatSize, formatCount,
   showTooltip, hideTooltip */
/* exported breakdownCard */
"use strict";

const PARTS = {
  arrays: { name: "arrays", colour: seriesColour(0) },
  heap: { name: "other large blocks", colour: seriesColour(7) },
  mapped_files: { name: "mapped files and libraries", colour: "var(--neutral)" },
  shared: { name: "shared memory", colour: seriesColour(6) },
  unexplained: { name: "unexplained", colour: seriesColour(4) },
};

const MOST_BARS = 6;

function partsView({ parts }, widest) {
  const known = Object.entries(parts).filter(([, bytes]) => bytes);
  const pieces = known.map(([key, bytes]) => {
    const { name, colour } = PARTS[key] ?? { name: key, colour: seriesColour(5) };
    const words = `${name} ${formatSize(bytes)}`;
    const style = `width: ${(100 * bytes) / widest}%; background: ${colour}`;
    return [
      element("span", { style, onpointermove: (event) => showTooltip(event, words) }),
      element("span", {}, swatch(colour), words),
    ];
  });
  return [
    element(
      "div",
      { class: "parts", onpointerout: hideTooltip },
      pieces.map(([piece]) => piece),
    ),
    element(
      "div",
      { class: "legend" },
      pieces.map(([, key]) => key),
    ),
  ];
}

function deviceWords([name, device]) {
  const pool = device.pool_bytes ? `, in a pool of ${formatSize(device.pool_bytes)}` : "";
  const limit = device.bytes_limit ? `, with a limit of ${formatSize(device.bytes_limit)}` : "";
  const count = `${formatCount(device.array_count)} array${device.array_count === 1 ? "" : "s"}`;
  return element(
    "div",
    { class: "faint" },
    `${name}: ${formatSize(device.array_bytes)} in ${count} (peak ${formatSize(device.peak_array_bytes)})${pool}${limit}`,
  );
}

function endWords({ how, signal, status, oom }) {
  const words = signal ? `signal ${signal}` : status === null ? how : `exit ${status}`;
  return ["likely", "confirmed"].includes(oom) ? `${words}, out of memory: ${oom}` : words;
}

function processView({ pid, title, end, host, devices }, widest) {
  const resident = `${formatSize(host.resident_bytes)} resident (peak ${formatSize(host.peak_resident_bytes)})`;
  return element(
    "div",
    { class: "process" },
    element(
      "div",
      {},
      element("b", {}, title),
      ` ${resident} `,
      element("span", { class: "faint" }, `pid ${pid}, ${endWords(end)}`),
    ),
    partsView(host, widest),
    Object.entries(devices).map(deviceWords),
  );
}

function modelsTable(processes) {
  const rows = processes.flatMap(({ pid, models }) => models.map((model) => ({ pid, ...model })));
  const figure = (title, key, format) => ({
    title,
    isNumber: true,
    value: (row) => row[key],
    show: (row) => format(row[key]),
  });
  const table = sortableTable(
    [
      { title: "Model", value: (row) => row.name },
      figure("Pid", "pid", String),
      figure("Compiles", "compiles", formatCount),
      figure("Executions", "executions", formatCount),
      figure("Failures", "failures", formatCount),
      figure("Peak", "peak_bytes", formatSize),
    ],
    { pageRows: 6 },
  );
  table.setRows(rows);
  return rows.length > 0 && table.node;
}

/** Returns {node, show(moment)}. `controls` go beside its heading. */
function breakdownCard(controls) {
  const body = element("div");
  return {
    node: card("breakdown", "What the memory is", controls, body),
    show({ processes, other_processes: others }) {
      const widest = Math.max(...processes.map(({ host }) => host.resident_bytes));
      const views = processes.map((process) => processView(process, widest));
      const rest = views.splice(MOST_BARS);
      body.replaceChildren(
        element(
          "div",
          {},
          views,
          rest.length > 0 &&
            element(
              "details",
              {},
              element("summary", {}, `${rest.length} smaller processes`),
              rest,
            ),
          others > 0 &&
            element("p", { class: "faint" }, `The page leaves out ${formatCount(others)} more.`),
          modelsTable(processes),
        ),
      );
    },
  };
}
