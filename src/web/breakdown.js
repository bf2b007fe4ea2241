// Each process's resident memory and GPUs in parts, and the models.
/* global element, card, swatch, sortableTable, seriesColour, formatSize, formatCount,
   showTooltip, hideTooltip */
/* exported breakdownCard, modelsCard */
"use strict";

const PARTS = {
  arrays: { name: "arrays", colour: seriesColour(0) },
  heap: { name: "other large blocks", colour: seriesColour(7) },
  mapped_files: { name: "mapped files and libraries", colour: "var(--neutral)" },
  shared: { name: "shared memory", colour: seriesColour(6) },
  unexplained: { name: "unexplained", colour: seriesColour(4) },
};

const GPU_PARTS = {
  live: { name: "live arrays", colour: seriesColour(0) },
  rounding: { name: "rounding", colour: seriesColour(5) },
  cached: { name: "cached in the pool", colour: seriesColour(6) },
  outside_pool: { name: "outside the pool", colour: seriesColour(4) },
  rest_of_job: { name: "other processes of this job", colour: seriesColour(3) },
  other_processes: { name: "other processes", colour: "var(--neutral)" },
  unattributed: { name: "outside the pool, or other processes", colour: "var(--neutral)" },
};

const MOST_BARS = 6;

function partsView(parts, names, widest) {
  const known = Object.entries(parts).filter(([, bytes]) => bytes);
  const pieces = known.map(([key, bytes]) => {
    const { name, colour } = names[key] ?? { name: key, colour: seriesColour(5) };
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
  const room = device.room_bytes >= 0 ? `; ${formatSize(device.room_bytes)} free or cached` : "";
  const count = `${formatCount(device.array_count)} array${device.array_count === 1 ? "" : "s"}`;
  return element(
    "div",
    { class: "faint" },
    `${name}: ${formatSize(device.array_bytes)} in ${count} (peak ${formatSize(device.peak_array_bytes)})${pool}${limit}${room}`,
  );
}

/** The bar is the whole GPU, so what is left empty is free. */
function gpuView([name, gpu]) {
  const use =
    gpu.used_bytes === null
      ? ", with no reading from the driver "
      : ` ${formatSize(gpu.used_bytes)} used of ${formatSize(gpu.total_bytes)} `;
  const facts = [
    gpu.index !== null && `GPU ${gpu.index} in nvidia-smi`,
    gpu.parts.cached &&
      gpu.largest_hole_bytes !== null &&
      `largest hole ${formatSize(gpu.largest_hole_bytes)}`,
  ];
  const whole = gpu.total_bytes ?? Object.values(gpu.parts).reduce((sum, part) => sum + part, 0);
  return element(
    "div",
    { class: "gpu" },
    element(
      "div",
      {},
      element("b", {}, name),
      use,
      element("span", { class: "faint" }, facts.filter(Boolean).join(", ")),
    ),
    partsView(gpu.parts, GPU_PARTS, whole),
  );
}

function endWords({ how, signal, status, oom }) {
  const words = signal ? `signal ${signal}` : status === null ? how : `exit ${status}`;
  return ["likely", "confirmed"].includes(oom) ? `${words}, out of memory: ${oom}` : words;
}

function processView({ pid, title, end, host, devices, gpus }, widest) {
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
    partsView(host.parts, PARTS, widest),
    Object.entries(gpus).map(gpuView),
    Object.entries(devices).map(deviceWords),
  );
}

function modelsCard(processes) {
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
  return rows.length ? card("models", "Models", null, table.node) : "";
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
        ),
      );
    },
  };
}
