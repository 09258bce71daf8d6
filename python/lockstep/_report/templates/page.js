"use strict";

// Only a page of nodes or of layers is in the document, which keeps a search instant whatever the number of nodes.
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
data.layers.forEach(([, members], layer) => members.forEach((index) => (nodes[index].layer = layer)));
let items = []; // Nodes, or layers of them.
let shown = PAGE;

function share(ratio) {
  if (ratio === null) return "no measure";
  if (ratio === 0) return "0";
  return ratio < 1e-3 || ratio >= 1e4 ? ratio.toExponential(1) : String(Number(ratio.toPrecision(2)));
}

function element(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

function nodeRow(node) {
  const row = element("tr", "");
  row.append(
    element("td", node.place, "number"),
    element("td", node.name),
    element("td", node.operator),
    element("td", node.verdict, `verdict ${node.verdict}`),
    element("td", share(node.ratio), "number"),
  );
  return row;
}

// A layer stands for its nodes: their count, their verdicts, and the worst of them.
function layerRow(layer) {
  const [worst] = layer.nodes;
  const [row, name, verdicts] = [element("tr", "", "layer"), element("td", ""), element("td", "")];
  const button = element("button", layer.title);
  button.setAttribute("aria-expanded", layer.open);
  name.append(button);
  for (const verdict of [...GRAVITY].reverse()) {
    const count = layer.nodes.filter((node) => node.verdict === verdict).length;
    if (count) verdicts.append(element("span", `${count.toLocaleString("en")} ${verdict}`, `verdict ${verdict}`), " ");
  }
  const operator = element("td", worst.ratio === 0 ? "" : `worst: ${worst.operator}`, "quiet");
  row.append(element("td", ""), name, operator, verdicts, element("td", share(worst.ratio), "number"));
  row.addEventListener("click", () => {
    const index = row.sectionRowIndex;
    layer.open = !layer.open;
    showRows();
    byId("rows").rows[index].querySelector("button").focus({ preventScroll: true });
  });
  return row;
}

// An open layer shows all its nodes, so that the layers after it stay in reach.
function showRows() {
  const rowsOf = (item) => (item.nodes ? [layerRow(item), ...(item.open ? item.nodes.map(nodeRow) : [])] : [nodeRow(item)]);
  byId("rows").replaceChildren();
  for (const row of items.slice(0, shown).flatMap(rowsOf)) byId("rows").append(row);
  byId("more").hidden = shown >= items.length;
}

function byLayer(matches, open) {
  const groups = data.layers.map(([title]) => ({ title, nodes: [], open }));
  for (const node of matches) groups[node.layer].nodes.push(node);
  return groups.filter((group) => group.nodes.length);
}

// Every word must occur. "#12" is the twelfth node.
function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const order = byId("order").value;
  const matches = (order === "graph" ? nodes : worstFirst).filter((node) =>
    words.every((word) => node.words.includes(word) || word === `#${node.place}`),
  );
  byId("matches").textContent = `${matches.length.toLocaleString("en")} of ${nodes.length.toLocaleString("en")}`;
  items = order === "layers" ? byLayer(matches, matches.length <= PAGE) : matches;
  shown = PAGE;
  showRows();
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
byId("more").addEventListener("click", () => {
  shown += PAGE;
  showRows();
});
search();
