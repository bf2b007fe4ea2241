// The table of groups, to sort and search. A row opens to show its stack.
/* global element, card, swatch, sortableTable, formatSize, formatCount,
   sourceFrames, stackOf, placeName, sourceOf, category, stackView */
/* exported groupsCard */
"use strict";

function groupRow(group) {
  const frame = sourceFrames[group.frame];
  const type = [group.dtype, group.shape && `[${group.shape.join(", ")}]`]
    .filter(Boolean)
    .join(" ");
  const name = group.label ?? group.module ?? "";
  const words = [type, name, category(group).name, group.device, group.pid, group.operation];
  words.push(group.module, frame.file, placeName(frame), frame.name, frame.source);
  return { ...group, frame, type, name, words: words.join("\n").toLowerCase() };
}

function groupColumns(rows) {
  const differs = (key) => rows.some((row) => row[key] !== rows[0][key]);
  const growth = (row) => row.growth?.bytes_per_second ?? null;
  const bar = (row) =>
    `--share: ${(100 * row.bytes) / rows[0].bytes}%; --colour: ${category(row).colour}`;
  return [
    {
      title: "Size",
      isNumber: true,
      value: (row) => row.bytes,
      show: (row) => element("div", { class: "size", style: bar(row) }, formatSize(row.bytes)),
    },
    {
      title: "Count",
      isNumber: true,
      value: (row) => row.count,
      show: (row) => formatCount(row.count),
    },
    rows.some(growth) && {
      title: "Growth",
      isNumber: true,
      value: growth,
      show: (row) =>
        growth(row) && element("span", { class: "alarm" }, `+${formatSize(growth(row))}/s`),
    },
    differs("pid") && { title: "Pid", isNumber: true, value: (row) => row.pid },
    differs("device") && { title: "Device", value: (row) => row.device },
    {
      title: "What",
      value: (row) => `${category(row).name} ${row.type}`,
      show: (row) => [
        element("div", { class: "type" }, row.type),
        element(
          "div",
          { class: row.type ? "faint type" : "type" },
          swatch(category(row).colour),
          category(row).name,
        ),
      ],
    },
    rows.some((row) => row.name || row.operation) && {
      title: "Name",
      value: (row) => row.name || (row.operation ?? null),
      show: (row) => [
        element("div", { class: "type", title: row.name }, row.name),
        element("div", { class: "faint type" }, row.operation),
      ],
    },
    {
      title: "Line",
      value: (row) => placeName(row.frame),
      show: ({ frame }) => [
        element("div", { title: frame.file }, placeName(frame)),
        element("div", { title: frame.source }, sourceOf(frame)),
      ],
    },
  ].filter(Boolean);
}

function groupDetails(row) {
  const note = row.stacks > 1 && `The largest of its ${formatCount(row.stacks)} stacks:`;
  return [element("p", { class: "faint" }, note), stackView(stackOf(row.call))];
}

/** Returns {node, show(moment)}. `controls` go beside its own. */
function groupsCard(controls) {
  const attributes = { type: "search", placeholder: "Search", "aria-label": "Search the groups" };
  const search = element("input", { ...attributes, oninput: () => filter() });
  const holder = element("div");
  const summary = element("p", { class: "faint summary" });
  let filter;
  return {
    node: card("groups", "Largest groups of buffers", [search, controls], summary, holder),
    show({ groups, other_groups: rest }) {
      const rows = groups.map(groupRow);
      const table = sortableTable(groupColumns(rows), {
        sortBy: 0,
        pageRows: 15,
        details: groupDetails,
      });
      holder.replaceChildren(table.node);
      filter = () => {
        const terms = search.value.toLowerCase().split(/\s+/);
        const found = rows.filter((row) => terms.every((term) => row.words.includes(term)));
        const bytes = found.reduce((sum, row) => sum + row.bytes, 0);
        const unlisted = `The page leaves out ${formatSize(rest.bytes)} in ${formatCount(rest.count)} smaller ones.`;
        summary.textContent = `${formatSize(bytes)} in ${formatCount(found.length)} group${found.length === 1 ? "" : "s"}. ${rest.count ? unlisted : "Click a row for its stack."}`;
        table.setRows(found);
      };
      filter();
    },
  };
}
