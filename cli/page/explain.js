// Names come from the model, so they reach the page only as text nodes, and key only Maps.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const byId = (id) => document.getElementById(id);

const BOX = { width: 148, height: 38, across: 172, down: 68, margin: 70 };
const PALETTE = ["#2a78d6", "#e08a00", "#1f9d63", "#8a55d1", "#0f9aa8", "#9a8a1c"];
const NEUTRAL = "#8793a1";
const MOST_ROWS = 200;

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; ++unit) value /= step;
  return `${unit ? value.toPrecision(3) : value} ${units[unit]}`;
}
const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const shortened = (text, most) => (text.length > most ? "\u2026" + text.slice(1 - most) : text);

function grouped(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    if (!groups.has(keyOf(row))) groups.set(keyOf(row), []);
    groups.get(keyOf(row)).push(row);
  }
  return groups;
}

// The graph: the report's nodes, with a box for each of the model's inputs and outputs.

const backends = grouped(report.nodes, (node) => node.backend);
const colours = new Map([...backends.keys()].sort().map((name, i) => [name, PALETTE[i % PALETTE.length]]));
const boxes = [
  ...report.model.inputs.map((name) => ({ name, op: "input", inputs: [], outputs: [name] })),
  ...report.nodes,
  ...report.model.outputs.map((name) => ({ name, op: "output", inputs: [name], outputs: [] })),
].map((node) => ({ node, colour: colours.get(node.backend) ?? NEUTRAL, incoming: [], outgoing: [], copies: [] }));

const makers = new Map();
const edges = [];
for (const to of boxes) {
  for (const tensor of new Set(to.node.inputs)) {
    const from = tensor ? makers.get(tensor) : undefined;
    if (!from) continue;
    const edge = { from, to, tensor };
    for (const list of [edges, from.outgoing, to.incoming]) list.push(edge);
  }
  for (const tensor of to.node.outputs) makers.set(tensor, to);
}

// Each copy is marked on an edge that needs it, or else beside a box.
const copies = [];
function addCopy(row, kind, where, box, edge) {
  const copy = { ...row, kind, where, box, edge };
  copies.push(copy);
  box?.copies.push(copy);
}
for (const row of report.edges) {
  const maker = makers.get(row.tensor);
  const served = (maker?.outgoing ?? []).filter(
    (edge) => edge.tensor === row.tensor && (edge.to.node.backend ?? row.to) === row.to);
  for (const edge of served) edge.strategy = row.strategy;
  if (row.strategy === "copy") addCopy(row, "copy", `${row.from} \u2192 ${row.to}`, served[0]?.to ?? maker, served[0]);
}
const boxesByName = grouped(boxes.filter((box) => box.node.backend), (box) => box.node.name);
for (const row of report.views.filter((view) => !view.zero_copy)) {
  const box = boxesByName.get(row.node)?.find((one) => one.node.op === row.op) ?? makers.get(row.tensor);
  const edge = box && [...box.incoming, ...box.outgoing].find((one) => one.tensor === row.tensor && !one.strategy);
  if (edge) edge.strategy = "copy";
  addCopy(row, "copy", `${row.op} ${row.node}`, box, edge);
}
for (const row of report.buffers.filter((buffer) => buffer.strategy === "copy")) {
  addCopy(row, "copy", `the caller's buffer, ${row.backend}`, makers.get(row.tensor));
}
for (const row of report.reorders) {
  addCopy({ reason: "its readers need another layout", ...row }, "reorder", row.backend, makers.get(row.tensor));
}

// Each two partitions that may run at once.
const overlaps = report.partitions.flatMap(({ concurrent = [] }, one) =>
  concurrent.filter((other) => other > one).map((other) => [one, other]));

// Rows by longest path. Within a row, each box sits as near below its inputs as its neighbours allow.
function layOut() {
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  for (const box of boxes) box.row = box.incoming.reduce((row, edge) => Math.max(row, edge.from.row + 1), 0);
  for (const box of [...boxes].reverse()) {
    if (box.incoming.length || !box.outgoing.length) continue;
    box.row = box.outgoing.reduce((row, edge) => Math.min(row, edge.to.row - 1), Infinity);
  }
  const rows = grouped(boxes, (box) => box.row);
  for (const index of [...rows.keys()].sort((a, b) => a - b)) {
    const row = rows.get(index);
    for (const box of row) box.x = box.incoming.length ? mean(box.incoming.map((edge) => edge.from.x)) : 0;
    const centre = mean(row.map((box) => box.x)) * 0.8;
    row.sort((a, b) => a.x - b.x);
    row.forEach((box, i) => i && (box.x = Math.max(box.x, row[i - 1].x + BOX.across)));
    const shift = centre - mean(row.map((box) => box.x));
    for (const box of row) Object.assign(box, { x: box.x + shift, y: 16 + box.row * BOX.down });
  }
  const reach = boxes.reduce((most, box) => Math.max(most, Math.abs(box.x)), 0) + BOX.width + BOX.margin;
  for (const box of boxes) box.x += reach;
  return { rows, width: 2 * reach, height: boxes.reduce((most, box) => Math.max(most, box.y), 0) + BOX.down };
}
const size = layOut();

// An edge that skips rows goes round the boxes between, on the nearer side.
function route({ from, to }) {
  const [x1, y1, x2, y2] = [from.x, from.y + BOX.height, to.x, to.y];
  const skipped = to.row - from.row - 1;
  if (skipped < 1) {
    const middle = (y1 + y2) / 2;
    return { path: `M${x1},${y1}C${x1},${middle} ${x2},${middle} ${x2},${y2}`, x: (x1 + x2) / 2, y: middle };
  }
  let [left, right] = [Infinity, -Infinity];
  for (let index = from.row + 1; index < to.row; ++index) {
    const row = size.rows.get(index) ?? [from];
    [left, right] = [Math.min(left, row[0].x), Math.max(right, row.at(-1).x)];
  }
  const clearance = BOX.width / 2 + Math.min(6 + 3 * skipped, 50);
  const lane = x1 + x2 < left + right - 1 ? left - clearance : right + clearance;
  const turn = BOX.down - BOX.height;
  const path = `M${x1},${y1}C${x1},${y1 + turn} ${lane},${y1} ${lane},${y1 + turn}` +
    `V${y2 - turn}C${lane},${y2} ${x2},${y2 - turn} ${x2},${y2}`;
  return { path, x: lane, y: y2 - turn - 6 };
}

function drawGraph() {
  const graph = byId("graph");
  graph.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
  for (const edge of edges) {
    const kind = edge.strategy === "copy" ? "copy" : edge.strategy ? "crossing" : "";
    const tip = edge.strategy ? `${edge.tensor} (${edge.strategy})` : edge.tensor;
    edge.element = graph.appendChild(svg("path", { class: `edge ${kind}`, d: route(edge).path }, svg("title", {}, tip)));
  }
  for (const box of boxes) {
    const { op, name, backend } = box.node;
    box.element = graph.appendChild(
      svg("g", { class: "node", transform: `translate(${box.x},${box.y})`, style: `--colour:${box.colour}` },
        svg("rect", { x: -BOX.width / 2, width: BOX.width, height: BOX.height, rx: backend ? 5 : BOX.height / 2 }),
        svg("text", { y: 16 }, shortened(op, 20)),
        svg("text", { y: 30, class: "name" }, shortened(name, 24)),
        svg("title", {}, name)));
    box.element.onclick = () => select(box);
  }
  for (const copy of copies.filter((one) => one.box)) {
    const { box, edge } = copy;
    const beside = box.copies.slice(0, 3).filter((one) => !one.edge).indexOf(copy);
    const { x, y } = edge ? route(edge) : { x: box.x + BOX.width / 2, y: box.y + 8 + 12 * Math.max(beside, 0) };
    graph.append(svg("text", { class: "copy", x: x + 6, y: y + 4 }, `${copy.kind} ${bytesText(copy.bytes)}`,
      svg("title", {}, `${copy.tensor}: ${copy.reason}`)));
  }
}

// Moving about.

const viewport = byId("viewport");
let zoom = 1;
let matches = [];

function setZoom(next) {
  const centre = (viewport.scrollTop + viewport.clientHeight / 2) / zoom;
  const atTop = viewport.scrollTop === 0;
  zoom = Math.min(2, Math.max(0.1, next));
  fill(byId("graph"), { width: size.width * zoom, height: size.height * zoom }, []);
  scrollToPoint(size.width / 2, atTop ? 0 : centre);
}

function scrollToPoint(x, y) {
  viewport.scrollTo(x * zoom - viewport.clientWidth / 2, y * zoom - viewport.clientHeight / 2);
  drawOverview();
}

function drawOverview() {
  const canvas = byId("overview");
  const { width, height } = Object.assign(canvas, { width: canvas.clientWidth, height: canvas.clientHeight });
  const pen = canvas.getContext("2d");
  const scale = height / size.height;
  const mark = (box, colour, left, wide, least) => {
    pen.fillStyle = colour;
    pen.fillRect(left, box.y * scale, wide, Math.max(least, BOX.height * scale));
  };
  for (const box of boxes) mark(box, box.colour, 4, 14, 1);
  for (const box of boxes) if (box.copies.length) mark(box, "#c4261d", 20, 5, 1);
  for (const box of matches) mark(box, "#e6b000", 27, 6, 2);
  const shown = Math.min(height, (viewport.clientHeight / zoom) * scale);
  pen.strokeRect(0.5, (viewport.scrollTop / zoom) * scale + 0.5, width - 1, Math.max(2, shown - 1));
}

// The side panel.

const partitionText = (index) => `${report.partitions[index].backend}, partition ${index}`;
const blocks = new Map();
let selected = [];

function select(box, scroll = false) {
  for (const element of selected) element.classList.remove("selected");
  selected = [box, ...box.incoming, ...box.outgoing].map((part) => part.element);
  for (const tensor of box.node.outputs) selected.push(...(blocks.get(tensor) ?? []));
  for (const element of selected) element.classList.add("selected");
  if (scroll) scrollToPoint(box.x, box.y);

  const { node } = box;
  const facts = [
    ["backend", node.backend && partitionText(node.partition)],
    ["at the same time", report.partitions[node.partition]?.concurrent?.map(partitionText).join("\n")],
    ["kernel", node.kernel],
    ["pinned", node.pinned && "yes"],
    ...(node.refusals ?? []).map((refusal) => [`not on ${refusal.backend}`, refusal.reason]),
    ...box.copies.map((copy) => [copy.kind, `${bytesText(copy.bytes)} of ${copy.tensor}: ${copy.reason}`]),
    ["shape", node.shape?.join("\u00d7")],
    ["work", node.flops && scaled(node.flops, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP"])],
    ["measured", node.measured && JSON.stringify(node.measured)],
    ["stands for", node.sources?.length > 1 && node.sources.join("\n")],
    ["reads", node.inputs.filter(Boolean).join("\n")],
    ["writes", node.outputs.join("\n")],
  ].filter(([, value]) => value);
  byId("details").replaceChildren(
    html("h2", {}, `${node.op} ${node.name}`),
    html("dl", {}, ...facts.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)])));
}

function showList(id, heading, rows) {
  const buttons = rows.slice(0, MOST_ROWS).map(({ box, title, remark }) => {
    const button = html("button", { class: "row" }, html("span", {}, title), html("small", {}, remark));
    button.onclick = () => box && select(box, true);
    return button;
  });
  if (rows.length > MOST_ROWS) buttons.push(html("small", {}, `and ${rows.length - MOST_ROWS} more`));
  byId(id).replaceChildren(...(rows.length ? [html("h2", {}, heading), ...buttons] : []));
}

function searchText({ node, copies }) {
  const reasons = [...(node.refusals ?? []), ...copies].map((one) => `${one.kind ?? ""} ${one.reason}`);
  return [node.name, node.op, node.backend, node.kernel, node.sources, node.outputs, reasons].flat().join("\n").toLowerCase();
}

let current = 0;
function search() {
  const query = byId("search").value.trim().toLowerCase();
  for (const box of matches) box.element.classList.remove("match");
  matches = query ? boxes.filter((box) => (box.text ??= searchText(box)).includes(query)) : [];
  for (const box of matches) box.element.classList.add("match");
  showList("matches", "Matches", matches.map((box) => ({ box, title: box.node.name, remark: `${box.node.op} ${box.node.kernel ?? ""}` })));
  byId("found").textContent = query ? "none" : "";
  goToMatch(0);
  drawOverview();
}

function goToMatch(index) {
  if (!matches.length) return;
  current = (index + matches.length) % matches.length;
  byId("found").textContent = `${current + 1} of ${matches.length}`;
  select(matches[current], true);
}

// One chart per memory kind: steps from left to right, and offsets from the bottom up.
function drawMemory() {
  const steps = report.memory.reduce((most, row) => Math.max(most, row.last + 1), 1);
  for (const [kind, rows] of grouped(report.memory, (row) => row.kind)) {
    const top = rows.reduce((most, row) => Math.max(most, row.offset + row.bytes), 1);
    const chart = svg("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" });
    for (const row of rows) {
      const maker = makers.get(row.tensor);
      const block = chart.appendChild(svg("rect", {
        class: "block", style: `--colour:${maker?.colour ?? NEUTRAL}`,
        x: (1000 * row.first) / steps, width: (1000 * (row.last - row.first + 1)) / steps,
        y: 1000 * (1 - (row.offset + row.bytes) / top), height: (1000 * row.bytes) / top,
      }, svg("title", {}, `${row.tensor}\n${bytesText(row.bytes)} at offset ${row.offset}, steps ${row.first} to ${row.last}`)));
      block.onclick = () => maker && select(maker, true);
      blocks.set(row.tensor, [...(blocks.get(row.tensor) ?? []), block]);
    }
    const extent = html("small", {}, `  \u2191 ${bytesText(top)}  \u2192 ${counted(steps, "step")}`);
    byId("memory").append(html("div", {}, html("h2", {}, `Memory: ${kind}`, extent), chart));
  }
}

function drawFigures() {
  const add = (value, caption, colour) =>
    byId("figures").append(html("div", colour ? { style: `--colour:${colour}` } : {}, html("b", {}, value), html("small", {}, caption)));
  for (const [name, nodes] of backends) {
    const partitions = report.partitions.filter((partition) => partition.backend === name).length;
    add(name, `${counted(nodes.length, "node")}, ${counted(partitions, "partition")}`, colours.get(name));
  }
  if (overlaps.length) add(counted(overlaps.length, "overlap"), "of partitions that run at once");
  add(`${bytesText(report.copied_bytes)} copied`, `${bytesText(report.reordered_bytes)} reordered`, copies.length && "var(--copy)");
  add(`${bytesText(report.arena_bytes)} of arenas`, `${bytesText(report.peak_live_bytes)} live at most`);
  if (!report.complete) add("Partly planned", "some shapes depend on data");
}

document.title = byId("title").textContent = report.model.name;
drawFigures();
drawGraph();
drawMemory();
showList("copies", "Copies, largest first", [...copies].sort((a, b) => b.bytes - a.bytes).map((copy) => (
  { box: copy.box, title: `${bytesText(copy.bytes)}  ${copy.where}`, remark: `${copy.tensor}: ${copy.reason}` })));
const partitionBoxes = grouped(boxes, (box) => box.node.partition);
showList("overlaps", "Partitions that run at once", overlaps.map(([one, other]) => (
  { box: partitionBoxes.get(other)[0], title: partitionText(other), remark: `beside ${partitionText(one)}` })));
byId("details").append(html("small", {}, "Click a node to see its kernel, and why it runs where it does."));
setZoom(Math.max(0.85, Math.min(1, viewport.clientWidth / size.width)));

byId("search").oninput = search;
byId("search").onkeydown = (event) => event.key === "Enter" && goToMatch(current + (event.shiftKey ? -1 : 1));
byId("zoom-in").onclick = () => setZoom(zoom * 1.4);
byId("zoom-out").onclick = () => setZoom(zoom / 1.4);
byId("overview").onclick = (event) => scrollToPoint(size.width / 2, (event.offsetY / event.target.clientHeight) * size.height);
viewport.onscroll = window.onresize = drawOverview;
// page.html#text opens with that search.
if (location.hash) {
  byId("search").value = decodeURIComponent(location.hash.slice(1));
  search();
}
