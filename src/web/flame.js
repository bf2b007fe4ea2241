// The flame graph: callers on top, width for bytes, and colour for what the memory is for.
/* global element, card, choice, swatch, formatSize, formatCount, showTooltip, hideTooltip,
   report, stackOf, placeName, sourceOf, category */
/* exported flameCard */
"use strict";

const FLAME = { row: 23, leastShare: 0.002, restCall: -2 };

function flameShares(moment) {
  return moment.shares.map(([call, ...rest]) => {
    const [module, operation, kind, device, role] = rest
      .slice(0, 5)
      .map((number) => report.texts[number]);
    const [bytes, count] = rest.slice(5);
    return { call, module, operation, kind, device, role, bytes, count };
  });
}

/** A mapped file counts its length, and any pool but CUDA's counts the arrays in it again. */
function addsUp({ kind, device }) {
  return kind !== "mapped_file" && (kind !== "pool" || device.startsWith("cuda:"));
}

/** A share's steps from the root: frames, or names. */
function flamePath(share, { byModule, withLibraries }) {
  if (share.call === FLAME.restCall) return ["(smaller stacks)"];
  if (byModule) return share.module ? share.module.split(".") : ["(outside any module)"];
  const stack = stackOf(share.call);
  const own = withLibraries ? stack : stack.filter((frame) => frame.isUsers);
  const steps = stack.length ? (own.length ? own : stack) : ["(no stack)"];
  return share.operation ? [...steps, `${share.operation}()`] : steps;
}

function flameTree(shares, settings) {
  const branch = (step, parent) => ({
    step,
    parent,
    bytes: 0,
    count: 0,
    children: new Map(),
    categories: new Map(),
  });
  const root = branch("All", null);
  for (const share of shares) {
    const nodes = [root];
    for (const step of flamePath(share, settings)) {
      const { children } = nodes.at(-1);
      if (!children.has(step)) children.set(step, branch(step, nodes.at(-1)));
      nodes.push(children.get(step));
    }
    for (const node of nodes) {
      node.bytes += share.bytes;
      node.count += share.count;
      node.categories.set(
        category(share),
        (node.categories.get(category(share)) ?? 0) + share.bytes,
      );
    }
  }
  return root;
}

const largestFirst = (categories) => [...categories].sort((one, other) => other[1] - one[1]);

function categoryKeys(categories, tag) {
  return largestFirst(categories).map(([{ name, colour }, bytes]) =>
    element(tag, {}, swatch(colour), `${name} ${formatSize(bytes)}`),
  );
}

function flameTooltip({ step, bytes, count, categories }, total) {
  const percent = ((100 * bytes) / total).toFixed(1);
  return [
    element("b", {}, step.name ? `${placeName(step)} in ${step.name}` : step),
    step.name && [
      element("div", { class: "faint" }, step.file),
      element("div", {}, sourceOf(step)),
    ],
    element(
      "p",
      {},
      `${formatSize(bytes)} (${percent}%) in ${formatCount(count)} buffer${count === 1 ? "" : "s"}`,
    ),
    categoryKeys(categories, "div"),
  ];
}

/** Draws `focus` at full width, under its callers. */
function drawFlame(graph, root, focus) {
  const boxes = [];
  let rows = 0;
  function addBox(node, depth, left, width) {
    const { step } = node;
    const colour = largestFirst(node.categories)[0][0].colour;
    const place = `left: ${100 * left}%; width: ${100 * width}%; top: ${depth * FLAME.row}px`;
    rows = Math.max(rows, depth + 1);
    boxes.push(
      element(
        "button",
        {
          class: step.name && !step.isUsers ? "library" : null,
          style: `${place}; --colour: ${node === root ? "var(--neutral)" : colour}`,
          onclick: () => drawFlame(graph, root, node),
          onpointermove: (event) => showTooltip(event, flameTooltip(node, root.bytes)),
        },
        width > 0.025 && [
          element("b", {}, step.name ? placeName(step) : step),
          element("span", {}, formatSize(node.bytes)),
          step.file && element("code", {}, step.source || step.name),
        ],
      ),
    );
  }
  function addBranch(node, depth, left) {
    addBox(node, depth, left, node.bytes / focus.bytes);
    for (const child of [...node.children.values()].sort((one, other) => other.bytes - one.bytes)) {
      if (child.bytes < focus.bytes * FLAME.leastShare) break;
      addBranch(child, depth + 1, left);
      left += child.bytes / focus.bytes;
    }
  }
  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  callers.forEach((node, depth) => addBox(node, depth, 0, 1));
  addBranch(focus, callers.length, 0);
  graph.replaceChildren(element("div", { style: `height: ${rows * FLAME.row}px` }, boxes));
}

/** Returns {node, show(moment)}. `controls` go beside its own. */
function flameCard(controls) {
  const settings = { byModule: false, withLibraries: false };
  const graph = element("div", { class: "flame", onpointerout: hideTooltip });
  const legend = element("div", { class: "legend" });
  const scope = element("select", { "aria-label": "Which memory", onchange: draw });
  const scopeOf = ({ kind, device }) => `${category({ kind }).name} on ${device}`;
  let shares = [];

  function draw() {
    const isChosen = (share) => (scope.value ? scopeOf(share) === scope.value : addsUp(share));
    const root = flameTree(shares.filter(isChosen), settings);
    legend.replaceChildren(...categoryKeys(root.categories, "span"));
    if (root.bytes) drawFlame(graph, root, root);
    else graph.replaceChildren(element("p", { class: "faint" }, "Nothing was recorded as alive."));
  }

  const set = (name) => (index) => {
    settings[name] = Boolean(index);
    draw();
  };
  const choices = [
    scope,
    choice(["By stack", "By module"], 0, set("byModule")),
    choice(["Your code", "All frames"], 0, set("withLibraries")),
  ];
  const hint = element(
    "span",
    { class: "faint hint" },
    "Click a box to zoom, and the top one to go back.",
  );
  return {
    node: card(
      "flame",
      "Who holds the memory",
      [choices, controls],
      graph,
      element("div", { class: "foot" }, legend, hint),
    ),
    show(moment) {
      shares = flameShares(moment);
      // A run that failed on a GPU is about that GPU, however much the host held.
      const device = moment.processes.find(
        ({ failure, gpus }) => failure?.fatal && gpus[failure.device],
      )?.failure.device;
      const chosen = scope.options.length ? scope.value : scopeOf({ kind: "array", device });
      const options = [...new Set(shares.map(scopeOf))].map(
        (name) => new Option(name, name, false, name === chosen),
      );
      scope.replaceChildren(new Option("All allocations", ""), ...options);
      draw();
    },
  };
}
