"use strict";

// Only a page of rows is ever in the document, which keeps a search instant whatever the number of nodes.
const PAGE = 100;
const GRAVITY = ["ok", "unspecified", "imprecise", "unchecked", "failed", "wrong"];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const nodes = data.nodes.map(([name, operator, verdict, ratio], index) => {
  const [x, y] = data.points[index];
  const words = `${name} ${operator} ${verdict}`.toLowerCase();
  return { place: index + 1, name, operator, verdict, ratio, x, y, words };
});
const size = (node) => node.ratio ?? Number.MAX_VALUE;
const worstFirst = [...nodes].sort((a, b) => GRAVITY.indexOf(b.verdict) - GRAVITY.indexOf(a.verdict) || size(b) - size(a));
let matches = [];

function share(ratio) {
  if (ratio === null) return "no measure";
  if (ratio === 0) return "0";
  return ratio < 1e-3 || ratio >= 1e4 ? ratio.toExponential(1) : String(Number(ratio.toPrecision(2)));
}

function showMore() {
  const rows = byId("rows");
  for (const node of matches.slice(rows.rows.length, rows.rows.length + PAGE)) {
    const row = rows.insertRow();
    const cells = [
      [node.place, "number"],
      [node.name, ""],
      [node.operator, ""],
      [node.verdict, `verdict ${node.verdict}`],
      [share(node.ratio), "number"],
    ];
    for (const [textContent, className] of cells) Object.assign(row.insertCell(), { textContent, className });
  }
  byId("more").hidden = rows.rows.length === matches.length;
}

// Every word must occur. "#12" is the twelfth node.
function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const ordered = byId("order").value === "graph" ? nodes : worstFirst;
  matches = ordered.filter((node) => words.every((word) => node.words.includes(word) || word === `#${node.place}`));
  byId("matches").textContent = `${matches.length.toLocaleString("en")} of ${nodes.length.toLocaleString("en")}`;
  byId("rows").replaceChildren();
  showMore();
}

function nearest(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(byId("plot").getScreenCTM().inverse());
  const distance = (node) => Math.hypot(node.x - x, node.y - y);
  return nodes.reduce((best, node) => (distance(node) < distance(best) ? node : best));
}

byId("plot").addEventListener("pointermove", (event) => {
  const node = nearest(event);
  for (const [name, value] of Object.entries({ cx: node.x, cy: node.y, visibility: "visible" })) {
    byId("marker").setAttribute(name, value);
  }
  byId("readout").textContent =
    `#${node.place} ${node.operator} '${node.name}': ${node.verdict}; error / bound: ${share(node.ratio)}`;
});
byId("plot").addEventListener("click", (event) => {
  byId("search").value = `#${nearest(event).place}`;
  search();
  byId("nodes").scrollIntoView();
});
byId("search").addEventListener("input", search);
byId("order").addEventListener("change", search);
byId("more").addEventListener("click", showMore);
search();
