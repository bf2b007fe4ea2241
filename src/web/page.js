// What every page shares. Text reaches a page through element() alone, never as markup.
/* exported pageData, element, svgElement, formatSize, formatCount, formatDuration, seriesColour,
   swatch, card, choice, themeButton, showTooltip, hideTooltip, sortableTable */
"use strict";

function pageData() {
  return JSON.parse(document.getElementById("data").textContent);
}

/** Spells out the characters that are invisible or would reorder their neighbours. */
function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== null && value !== undefined) node.setAttribute(name, visible(`${value}`));
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child || child === 0) node.append(visible(`${child}`));
  }
  return node;
}

/** A function among `attributes` is a listener. Children may be nested lists, null or false. */
function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svgElement(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Words sizes as the text report does: "800 B", "4.0 MiB", "904 MiB". */
function formatSize(bytes) {
  if (bytes === null || bytes === undefined) return "unknown";
  if (bytes < 0) return `−${formatSize(-bytes)}`;
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; bytes >= 1023.5; unit++) bytes /= 1024;
  return `${bytes.toFixed(unit && bytes < 99.95 ? 1 : 0)} ${units[unit]}`;
}

function formatCount(count) {
  return count === null || count === undefined ? "unknown" : count.toLocaleString("en");
}

function formatDuration(seconds) {
  if (seconds && seconds < 1) return `${+(seconds * 1000).toPrecision(3)} ms`;
  if (seconds < 59.95) return `${+seconds.toFixed(1)} s`;
  const [size, large, small] = seconds < 3599.5 ? [1, "min", "s"] : [60, "h", "min"];
  const total = Math.round(seconds / size);
  return `${Math.floor(total / 60)} ${large}${total % 60 ? ` ${total % 60} ${small}` : ""}`;
}

function seriesColour(index) {
  return `var(--series-${index % 8})`;
}

function swatch(colour) {
  return element("span", { class: "swatch", style: `background: ${colour}` });
}

/** A section with a heading, and `controls` beside that. */
function card(id, title, controls, ...children) {
  const heading = element("div", { class: "heading" }, element("h2", {}, title), controls);
  return element("section", { id }, heading, children);
}

/** A row of buttons of which one is pressed. `onChoose` gets its index. */
function choice(labels, chosen, onChoose) {
  const buttons = labels.map((label, index) => {
    const onclick = () => {
      buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === index));
      onChoose(index);
    };
    return element("button", { "aria-pressed": index === chosen, onclick }, label);
  });
  return element("span", { class: "choice", role: "group" }, buttons);
}

/** Overrides the system's choice of light or dark. */
function themeButton() {
  const onclick = () => {
    const settings = document.documentElement.dataset;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    settings.theme = (settings.theme ?? system) === "dark" ? "light" : "dark";
  };
  return element("button", { onclick, "aria-label": "Switch between light and dark" }, "◐");
}

function hideTooltip() {
  document.getElementById("tooltip")?.remove();
}

function showTooltip(event, ...children) {
  hideTooltip();
  const tooltip = document.body.appendChild(element("div", { id: "tooltip" }, children));
  const beside = (at, size, room) =>
    at + 14 + size < room ? at + 14 : Math.max(0, at - 14 - size);
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${beside(event.clientX, width, document.documentElement.clientWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, height, innerHeight)}px`;
}

/**
 * A table that sorts when a heading is pressed, and grows by a page of rows at a time.
 * A column is {title, value(row), show(row), isNumber}; without `show`, the value is shown.
 * `details(row)` gives what opens under a row. Returns {node, setRows(rows)}.
 */
function sortableTable(columns, { sortBy = null, pageRows = 25, details = null } = {}) {
  const body = element("tbody");
  const more = element("button", { class: "more", onclick: () => draw(body.rows.length * 4) });
  let rows = [];
  let descending = columns[sortBy]?.isNumber;

  function compare(left, right) {
    const [first, second] = [left, right].map(columns[sortBy].value);
    if (first === null || second === null) return (first === null) - (second === null);
    const order = columns[sortBy].isNumber
      ? first - second
      : first.localeCompare(second, "en", { numeric: true });
    return descending ? -order : order;
  }

  function drawRow(row) {
    const cells = columns.map(({ value, show = value, isNumber }) =>
      element("td", { class: isNumber ? "number" : null }, show(row)),
    );
    if (!details) return element("tr", {}, cells);
    let opened = null;
    const onclick = () => {
      opened?.remove();
      opened = opened
        ? null
        : element(
            "tr",
            { class: "details" },
            element("td", { colspan: cells.length }, details(row)),
          );
      if (opened) line.after(opened);
      line.setAttribute("aria-expanded", Boolean(opened));
    };
    const onkeydown = (event) => event.key === "Enter" && onclick();
    const line = element("tr", { tabindex: 0, "aria-expanded": false, onclick, onkeydown }, cells);
    return line;
  }

  function draw(count) {
    const sorted = sortBy === null ? rows : [...rows].sort(compare);
    body.replaceChildren(...sorted.slice(0, count).map(drawRow));
    more.hidden = rows.length <= count;
    more.textContent = `Show more (${formatCount(rows.length - count)} left)`;
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[sortBy]?.setAttribute("aria-sort", descending ? "descending" : "ascending");
  }

  const headings = columns.map(({ title, isNumber }, index) => {
    const onclick = () => {
      descending = index === sortBy ? !descending : isNumber;
      sortBy = index;
      draw(pageRows);
    };
    return element(
      "th",
      { class: isNumber ? "number" : null },
      element("button", { onclick }, title),
    );
  });
  const table = element("table", {}, element("thead", {}, element("tr", {}, headings)), body);
  return {
    node: element("div", { class: "scroller" }, table, element("p", {}, more)),
    setRows(newRows) {
      rows = newRows;
      draw(pageRows);
    },
  };
}
