"use strict";

// Only a page of rows is ever in the document, which keeps a search instant whatever the number of models.
const PAGE = 200;
// In a model with thousands of findings, the first ones tell the story.
const MOST_FINDINGS = 50;

const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const data = JSON.parse(byId("data").textContent);
const models = data.models.map(([name, results]) => {
  const cells = results.map(([rank, findings]) => ({
    rank,
    verdict: data.verdicts[rank],
    findings: findings.map(([group, isNew, lines]) => ({ group, isNew, lines: [data.titles[group], ...lines] })),
  }));
  const findings = cells.flatMap((cell) => cell.findings);
  const words = [name, ...cells.map((cell) => cell.verdict), ...findings.flatMap((found) => found.lines)];
  return { name, cells, findings, rank: Math.min(...cells.map((cell) => cell.rank)), words: words.join(" ").toLowerCase() };
});
const worstFirst = [...models].sort((a, b) => a.rank - b.rank);
const FILTERS = {
  all: () => true,
  notable: (model) => model.cells.some((cell) => cell.verdict !== "ok"),
  differing: (model) => model.cells.some((cell) => cell.rank !== model.cells[0].rank),
  new: (model) => model.findings.some((found) => found.isNew),
};
let group = null;
let matches = [];
let shown = 0;

function toggle(button, row, model) {
  const open = button.getAttribute("aria-expanded") === "true";
  button.setAttribute("aria-expanded", !open);
  if (open) return row.nextElementSibling.remove();
  const cell = make("td", { colSpan: model.cells.length + 1 });
  // A finding that blames no runtime is in each of the model's cells.
  const texts = [...new Set(model.findings.map((found) => found.lines.join("\n  ")))];
  if (texts.length > MOST_FINDINGS) texts.splice(MOST_FINDINGS, Infinity, `and ${texts.length - MOST_FINDINGS} more`);
  cell.append(make("pre", { textContent: texts.join("\n") }));
  const details = make("tr", { className: "details" });
  details.append(cell);
  row.after(details);
}

function showMore() {
  for (const model of matches.slice(shown, shown + PAGE)) {
    const row = byId("rows").insertRow();
    const name = make(model.findings.length ? "button" : "span", { textContent: model.name });
    row.insertCell().append(name);
    if (model.findings.length) {
      name.className = "link";
      name.setAttribute("aria-expanded", false);
      row.addEventListener("click", () => toggle(name, row, model));
    }
    for (const { verdict, findings } of model.cells) {
      const cell = Object.assign(row.insertCell(), { textContent: verdict, className: `verdict ${verdict}` });
      if (findings.some((found) => found.isNew)) cell.append(make("span", { textContent: "new", className: "tag" }));
    }
    shown += 1;
  }
  byId("more").hidden = shown === matches.length;
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  matches = (byId("order").value === "name" ? models : worstFirst)
    .filter(FILTERS[byId("filter").value])
    .filter((model) => group === null || model.findings.some((found) => found.group === group))
    .filter((model) => words.every((word) => model.words.includes(word)));
  byId("matches").textContent = `${matches.length.toLocaleString("en")} of ${models.length.toLocaleString("en")}`;
  byId("rows").replaceChildren();
  shown = 0;
  showMore();
}

function choose(chosen) {
  group = chosen;
  byId("chosen").hidden = group === null;
  byId("chosen-title").textContent = group === null ? "" : data.titles[group];
  byId("search").value = "";
  byId("filter").value = "all";
  search();
  byId("models").scrollIntoView();
}

for (const button of document.querySelectorAll("[data-group]")) {
  button.addEventListener("click", () => choose(Number(button.dataset.group)));
}
byId("clear").addEventListener("click", () => choose(null));
byId("search").addEventListener("input", search);
byId("filter").addEventListener("change", search);
byId("order").addEventListener("change", search);
byId("more").addEventListener("click", showMore);
search();
