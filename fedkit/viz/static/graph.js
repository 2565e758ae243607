// Draws an object graph as its breadth-first tree. Any other edge ends in a dashed stub that points at its node.

import { html, svg } from "./shared.js";

const ROW = 27;
const PILL = { height: 21, padding: 8, gap: 34, longest: 68 };
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "13px monospace" });

export const toneColor = (tone) => `var(--fk-${tone ?? "grey"})`;

/** Text in which `backticks` mark code. */
export const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? html("code", {}, part) : part));

/**
 * Turn the kernel's nodes into objects that point at each other. A node gains `edges` (those that leave it),
 * `edge` (the one that names it) and `aliases`. Returns the nodes that the root leads to, breadth first.
 */
export function linkNodes(data, rootName) {
  const nodes = data.map((node, id) => ({ ...node, id, aliases: [] }));
  nodes[0].edge = { name: rootName, to: nodes[0], role: "first" };
  const reached = [nodes[0]];
  for (const from of reached) {
    from.edges = from.links.map(([name, id, role]) => ({ from, name, to: nodes[id], role }));
    for (const edge of from.edges) {
      if (edge.role === "alias") edge.to.aliases.push(edge);
      else reached.push(Object.assign(edge.to, { edge }));
    }
  }
  return reached;
}

/**
 * Place a pill for the edge `root`, and for each edge that `below(edge)` lists, and so on.
 * A leaf has a row to itself, a parent sits midway between its children, and a column is a depth.
 */
export function layOutTree(root, { below, note, numbered = false, direction = 1 }) {
  const [pills, columns] = [new Map(), []];
  let rows = 0;

  function place(edge, depth) {
    const number = numbered && edge.role !== "alias" && edge.to?.number != null ? `#${edge.to.number}` : "";
    const pill = { edge, depth, number, label: shortened(edge.name), note: shortened(note(edge) ?? "") };
    pills.set(edge, pill);
    pill.width = widthOf(pill.label) + (number ? widthOf(number) * 0.8 + 8 : 0) + 2 * PILL.padding;
    pill.span = pill.width + (pill.note ? widthOf(pill.note) + 18 : 4);
    pill.children = below(edge).map((child) => place(child, depth + 1));
    if (pill.children.length) columns[depth] = Math.max(columns[depth] ?? 0, pill.span);
    pill.y = pill.children.length ? (pill.children[0].y + pill.children.at(-1).y) / 2 : (rows++ + 0.5) * ROW;
    return pill;
  }

  place(root, 0);
  const lefts = [0];
  for (const width of columns) lefts.push(lefts.at(-1) + width + PILL.gap);
  let width = 0;
  for (const pill of pills.values()) {
    pill.x = lefts[pill.depth];
    pill.end = pill.x + pill.span;
    width = Math.max(width, pill.end);
  }
  return { pills, direction, width, height: rows * ROW };
}

/** The tree as SVG, with its root at x = 0. `attributes(pill)` are added to each pill, which keeps its `element`. */
export function drawTree({ pills, direction }, attributes = () => ({})) {
  const [wires, shapes] = [svg("g"), svg("g")];
  const side = (x) => x * direction;
  for (const pill of pills.values()) {
    for (const child of pill.children) {
      const d = curveBetween(side(pill.x + pill.span - 4), pill.y, side(child.x), child.y);
      wires.append((child.wire = svg("path", { class: `fk-wire fk-${child.edge.role}`, d })));
    }
    const target = pill.edge.role === "alias" && pills.get(pill.edge.to.edge);
    if (target) wires.append((pill.arc = svg("path", { class: "fk-arc", d: arcAround(pill, target, pills, side) })));
    shapes.append((pill.element = drawPill(pill, direction, attributes(pill))));
  }
  return svg("g", { class: "fk-tree" }, wires, shapes);
}

export function curveBetween(x1, y1, x2, y2) {
  const middle = (x1 + x2) / 2;
  return `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`;
}

/** From one pill to another, clear of the text in the rows between them. */
function arcAround(from, to, pills, side) {
  if (to.children.length) {
    // Its right side is taken by its children, so arrive from above or below.
    const [x1, x2, middle] = [side(from.x + from.width / 2), side(to.x + to.width / 2), (from.y + to.y) / 2];
    const bulge = from.y === to.y ? ROW : 0;
    return `M${x1} ${from.y}C${x1} ${middle + bulge} ${x2} ${middle + bulge} ${x2} ${to.y}`;
  }
  let clear = 0;
  for (const { y, end } of pills.values()) if ((y - from.y) * (y - to.y) <= 0) clear = Math.max(clear, end);
  const bend = side(clear + 16 + Math.min(Math.abs(from.y - to.y) / 5, 50));
  return `M${side(from.end)} ${from.y}H${side(clear)}C${bend} ${from.y} ${bend} ${to.y} ${side(clear)} ${to.y}H${side(to.end)}`;
}

function drawPill({ edge, x, y, width, number, label, note }, direction, attributes) {
  const left = direction > 0 ? 0 : -width;
  const tone = edge.role === "alias" ? null : edge.to?.tone;
  return svg(
    "g",
    {
      class: `fk-pill fk-${edge.role}${tone ? " fk-valued" : ""}`,
      style: `color: ${toneColor(tone)}`,
      transform: `translate(${x * direction} ${y})`,
      "data-path": edge.role === "more" ? null : pathVia(edge),
      ...attributes,
    },
    svg("rect", { x: left, y: -PILL.height / 2, width, height: PILL.height, rx: tone ? 4 : PILL.height / 2 }),
    number && svg("text", { class: "fk-number", x: left + PILL.padding }, number),
    svg("text", { class: "fk-label", x: left + width - PILL.padding - (number ? 2 : 0), "text-anchor": "end" }, label),
    note && svg("text", { class: "fk-note", x: (width + 12) * direction, "text-anchor": direction > 0 ? "start" : "end" }, note),
  );
}

/** The way to a node that ends with this edge. */
export const pathVia = ({ from, name, to, role }) => (role !== "alias" ? to.path : from.path ? `${from.path}/${name}` : name);

const widthOf = (text) => ruler.measureText(text).width;

const shortened = (text) => (text.length > PILL.longest ? `${text.slice(0, 30)}…${text.slice(31 - PILL.longest)}` : text);
