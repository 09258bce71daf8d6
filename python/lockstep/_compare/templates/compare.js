"use strict";

const byId = (id) => document.getElementById(id);
const { points, readouts } = JSON.parse(byId("data").textContent);

byId("plot").addEventListener("pointermove", (event) => {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(byId("plot").getScreenCTM().inverse());
  const distance = (index) => Math.hypot(points[index][0] - x, points[index][1] - y);
  const nearest = points.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
  const [cx, cy] = points[nearest];
  for (const [name, value] of Object.entries({ cx, cy, visibility: "visible" })) byId("marker").setAttribute(name, value);
  byId("readout").textContent = readouts[nearest];
});
