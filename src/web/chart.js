// Sizes over time, as SVG. It is the one kind of chart that the pages need. A library such as uPlot
// would make building depend on npm, since Debian and Ubuntu do not package it.
/* global element, svgElement, formatSize, formatDuration, swatch, showTooltip, hideTooltip */
/* exported timeChart */
"use strict";

const CHART = { left: 72, right: 14, top: 12, height: 170, axis: 24, lane: 20 };

function ticksUpTo(from, to, step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** A tick is a round number in its unit, so 1.25 GiB is not to read as 1.3. */
function tickLabel(bytes) {
  const unit = formatSize(bytes).split(" ")[1];
  const power = bytes ? Math.floor(Math.log2(bytes) / 10) : 0;
  return `${+(bytes / 1024 ** power).toFixed(2)} ${unit}`;
}

function timeStep(seconds, most) {
  const steps = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30];
  steps.push(...[1, 2, 5, 10, 15, 30, 60].map((minutes) => minutes * 60));
  const hours = 2 ** Math.ceil(Math.log2(seconds / most / 3600));
  return steps.find((step) => seconds / step <= most) ?? hours * 3600;
}

/**
 * `series` is a list of {name, colour, values, isFilled, isLimit}, with a value or null for each
 * of `times`, in seconds. `bands` is a list of {name, lane, begin, end, colour, notes}, whose
 * `key` names that colour in the legend. The axis reaches at least to `until`.
 * A limit far above the rest is left off the scale. Dragging zooms, and a click zooms out.
 */
function timeChart(times, series, bands = [], until = 0.001) {
  const node = element("div", { class: "chart" });
  const whole = [0, Math.max(times.at(-1) ?? 0, ...bands.map((band) => band.end), until)];
  const bottom = CHART.top + CHART.height;
  const lanes = Math.max(-1, ...bands.map((band) => band.lane)) + 1;
  const highest = (list) => Math.max(1024, ...list.flatMap((line) => line.values));
  const used = highest(series.filter((line) => !line.isLimit));
  const isOnScale = (line) => line.values.some((value) => value !== null && value <= 4 * used);
  const drawn = series.filter(isOnScale);
  const top = Math.min(highest(drawn), 4 * used);
  const sizeStep = 2 ** Math.ceil(Math.log2(top / 6));
  const most = Math.ceil(top / sizeStep) * sizeStep;
  const y = (bytes) => bottom - (Math.min(bytes, most) / most) * CHART.height;
  let [from, to] = whole;
  let width = 0;
  const x = (time) => CHART.left + ((time - from) / (to - from)) * width;
  const timeAt = (event) =>
    from + ((event.clientX - node.getBoundingClientRect().left - CHART.left) / width) * (to - from);

  function drawAxes() {
    const step = timeStep(to - from, width / 110);
    const label = (time) => (step < 1 ? `${+time.toFixed(3)} s` : formatDuration(time));
    return [
      ticksUpTo(0, most, sizeStep).map((bytes) => [
        svgElement("path", { class: "grid", d: `M${CHART.left},${y(bytes)}h${width}` }),
        svgElement(
          "text",
          { x: CHART.left - 8, y: y(bytes) + 4, "text-anchor": "end" },
          tickLabel(bytes),
        ),
      ]),
      ticksUpTo(from, to, step).map((time) => [
        svgElement("path", { class: "grid", d: `M${x(time)},${bottom}v5` }),
        svgElement("text", { x: x(time), y: bottom + 18, "text-anchor": "middle" }, label(time)),
      ]),
    ];
  }

  function drawLine({ values, colour, isFilled, isLimit }) {
    const known = [...times.keys()].filter((at) => values[at] !== null);
    const d = `M${known.map((at) => `${x(times[at]).toFixed(1)},${y(values[at]).toFixed(1)}`).join("L")}`;
    const area = `${d}V${bottom}H${x(times[known[0]])}Z`;
    return [
      isFilled && svgElement("path", { class: "area", d: area, style: `fill: ${colour}` }),
      svgElement("path", { class: isLimit ? "line limit" : "line", d, style: `stroke: ${colour}` }),
    ];
  }

  function drawBand({ name, lane, begin, end, colour, notes }) {
    const left = x(Math.max(begin, from));
    const size = { width: Math.max(2, x(Math.min(end, to)) - left), height: CHART.lane - 3 };
    const onpointermove = (event) => showTooltip(event, element("b", {}, name), notes);
    return svgElement(
      "svg",
      {
        class: "band",
        x: left,
        y: bottom + CHART.axis + lane * CHART.lane,
        ...size,
        onpointermove,
      },
      svgElement("rect", { ...size, rx: 3, style: `fill: ${colour}` }),
      size.width > Math.min(7 * name.length + 10, 90) && svgElement("text", { x: 5, y: 13 }, name),
    );
  }

  function drawPointerArea() {
    const cursor = svgElement("rect", { class: "cursor", y: CHART.top, height: CHART.height });
    let dragFrom = null;
    const onpointermove = (event) => {
      const time = timeAt(event);
      const distance = (at) => Math.abs(times[at] - time);
      const at = [...times.keys()].reduce((one, other) =>
        distance(other) < distance(one) ? other : one,
      );
      cursor.setAttribute("x", x(dragFrom === null ? times[at] : Math.min(dragFrom, time)));
      cursor.setAttribute("width", dragFrom === null ? 1 : Math.abs(x(time) - x(dragFrom)));
      const rows = series.map(({ name, colour, values }) =>
        element("div", {}, swatch(colour), `${name}: `, element("b", {}, formatSize(values[at]))),
      );
      showTooltip(event, `At ${formatDuration(times[at])}`, rows);
    };
    const onpointerup = (event) => {
      const ends = [dragFrom ?? timeAt(event), timeAt(event)].sort((one, other) => one - other);
      [from, to] = x(ends[1]) - x(ends[0]) > 8 && ends[1] - ends[0] > 0.005 ? ends : whole;
      draw();
    };
    const onpointerdown = (event) => (dragFrom = timeAt(event));
    const box = { class: "plot", x: CHART.left, y: CHART.top, width, height: CHART.height };
    return [cursor, svgElement("rect", { ...box, onpointermove, onpointerdown, onpointerup })];
  }

  function draw() {
    width = Math.max(100, node.clientWidth - CHART.left - CHART.right);
    const clip = { x: CHART.left, width, height: bottom + 1 };
    const legend = series.map((line) => {
      const last = line.values.findLast((value) => value !== null);
      const note =
        line.isLimit && `: ${formatSize(last)}${isOnScale(line) ? "" : ", off the scale"}`;
      return element("span", {}, swatch(line.colour), line.name, note);
    });
    for (const [key, colour] of new Map(bands.map((band) => [band.key, band.colour]))) {
      legend.push(
        key && element("span", { class: "band-key" }, swatch(colour), `${key}, below the axis`),
      );
    }
    node.replaceChildren(
      svgElement(
        "svg",
        { role: "img", width: "100%", height: bottom + CHART.axis + lanes * CHART.lane },
        drawAxes(),
        svgElement(
          "svg",
          { ...clip, viewBox: `${clip.x} 0 ${width} ${clip.height}` },
          drawn.map(drawLine),
        ),
        times.length > 0 && drawPointerArea(),
        bands.filter((band) => band.end >= from && band.begin <= to).map(drawBand),
      ),
      element("div", { class: "legend" }, legend),
    );
  }

  node.addEventListener("pointerout", hideTooltip);
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(node);
  return node;
}
