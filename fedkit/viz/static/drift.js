// The drift view. Its clock counts rounds: clients walk for most of a round, and then the server moves.

import { drawCurves } from "./chart.js";
import { player } from "./player.js";
import { hosted } from "./host.js";
import { clamp, frame, html, plural, scale, seriesColor, setAttributes, short, svg, swatch, tooltip, whenRestyled } from "./shared.js";

const WALKING = 0.7;
const ROUNDS_PER_SECOND = 0.6;
// Colour stands for a client here, so runs differ by their line.
const RUN_DASHES = ["none", "7 4", "2 4", "10 4 2 4"];
const STAR = "M0-11 3.2-4.4 10.5-3.4 5.2 1.7 6.5 8.9 0 5.5-6.5 8.9-5.2 1.7-10.5-3.4-3.2-4.4Z";

const clientColor = (client) => seriesColor(client % 6); // The seventh is the server's.

function render({ model, el, signal }) {
  const runs = model.get("runs");
  const end = Math.max(...runs.map((run) => run.walks.length));
  const root = frame("fk-drift", "Drift view");
  const tip = tooltip(root);
  const maps = runs.map((run, index) => lossMap(run, RUN_DASHES[index], model.get("bounds"), tip));
  const chart = svg("svg", { class: "fk-chart", role: "img", "aria-label": "Distance to the optimum" });
  let showCurves;

  const controls = player({
    end,
    time: end,
    stops: Array.from({ length: end }, (_, round) => [round + WALKING, round + 1]).flat(),
    pace: () => ROUNDS_PER_SECOND,
    describe: (time) => `round ${Math.ceil(time)}`,
    draw(time) {
      if (!showCurves) return;
      for (const map of maps) map.draw(time);
      showCurves(time);
    },
  });

  function layout() {
    for (const map of maps) map.layout();
    const curves = runs.map((run, i) => ({
      x: [...run.distances.keys()],
      y: run.distances,
      color: "var(--fk-ink)",
      dashes: RUN_DASHES[i],
    }));
    showCurves = drawCurves(chart, curves, { end, xLabel: "round", logarithmic: true, smooth: true });
    controls.redraw();
  }

  const key = (shape, text) =>
    html("span", {}, svg("svg", { class: "fk-symbol", viewBox: "-12 -12 24 24" }, shape), text);
  root.append(
    controls.element,
    html(
      "div",
      { class: "fk-columns" },
      maps.map((map) => map.element),
    ),
    html(
      "div",
      { class: "fk-row fk-legend fk-muted" },
      key(svg("circle", { class: "fk-server", r: 8 }), "global model"),
      key(svg("path", { class: "fk-optimum", d: STAR }), "optimum of the mean loss"),
      key(svg("path", { class: "fk-center", d: "M-8 0H8M0-8V8" }), "a client's own optimum"),
      html(
        "span",
        {},
        runs[0].clients.slice(0, 3).map((_, client) => swatch(clientColor(client))),
        "clients' losses and local steps",
      ),
    ),
    html("div", { class: "fk-stack" }, html("div", { class: "fk-title" }, "Distance to the optimum"), chart),
  );
  el.append(root);
  whenRestyled(root, signal, layout);
  signal.addEventListener("abort", controls.pause);
}

/** One run: the clients' losses as contours, and the models that move over them. */
function lossMap(run, dashes, [across, up], tip) {
  const map = svg("svg", { class: "fk-map", role: "group", "aria-label": `Models of ${run.label}` });
  const moving = svg("g", { class: "fk-moving" });
  const status = html("span", { class: "fk-muted fk-phase" });
  const line = svg(
    "svg",
    { class: "fk-dashes" },
    svg("path", { class: "fk-trail", d: "M0 6H30", "stroke-dasharray": dashes }),
  );
  const title = html("div", { class: "fk-title", title: run.protocol }, line, run.label);
  let place;

  function layout() {
    const { clientWidth: width, clientHeight: height } = map;
    const unit = Math.min(width / (across[1] - across[0]), height / (up[1] - up[0]));
    const axis = ([low, high], side, step) =>
      scale([(low + high) / 2, (low + high) / 2 + 1], [side / 2, side / 2 + step]);
    const [x, y] = [axis(across, width, unit), axis(up, height, -unit)];
    place = (point) => [x(point[0]), y(point[1])];
    const at = (point) => `translate(${place(point)})`;
    const contours = ({ center, radii }, client) =>
      svg(
        "g",
        { class: "fk-contours", transform: at(center), style: `color: ${clientColor(client)}` },
        [1, 2, 3, 4].map((level) => svg("ellipse", { rx: level * radii[0] * unit, ry: level * radii[1] * unit })),
      );
    const marker = ({ center, curvature, steps }, client) => {
      const pair = (values) => `(${values.map((value) => short(value)).join(", ")})`;
      const lines = [
        `Client ${client}`,
        `Its loss is least at ${pair(center)}.`,
        `Curvature ${pair(curvature)}, ${plural(steps, "local step")}.`,
      ];
      const group = svg(
        "g",
        {
          class: "fk-client",
          transform: at(center),
          tabindex: 0,
          "aria-label": lines.join(" "),
          style: `color: ${clientColor(client)}`,
        },
        svg("circle", { r: 14, fill: "transparent" }),
        svg("path", { class: "fk-center", d: "M-6 0H6M0-6V6" }),
        svg("text", { class: "fk-value", x: 8, y: -7 }, String(client)),
      );
      const show = () =>
        tip.show(lines, { clientX: group.getBoundingClientRect().right, clientY: group.getBoundingClientRect().top });
      setAttributes(group, { onpointerenter: show, onfocus: show, onpointerleave: tip.hide, onblur: tip.hide });
      return group;
    };
    const optimum = svg("path", { class: "fk-optimum", d: STAR, transform: `${at(run.optimum)} scale(1.35)` });
    map.replaceChildren(...run.clients.map(contours), optimum, moving, ...run.clients.map(marker));
  }

  function draw(clock) {
    const time = Math.min(clock, run.walks.length);
    const round = Math.ceil(time);
    const progress = time - (round - 1);
    const merging = clamp((progress - WALKING) / (1 - WALKING), 0, 1);
    const path = (name, points) => svg("polyline", { class: name, points: points.map(place).join(" ") });
    const dot = (name, point, r) => svg("circle", { class: name, cx: place(point)[0], cy: place(point)[1], r });
    const walks = (run.walks[round - 1] ?? []).map(({ client, points }) => {
      const taken = partOf(points, Math.min(progress / WALKING, 1) * (points.length - 1));
      const pull = svg("g", { opacity: merging }, path("fk-pull", [taken.at(-1), run.server[round]]));
      const steps = taken.slice(1, -1).map((point) => dot("fk-step", point, 2.2));
      return svg(
        "g",
        { style: `color: ${clientColor(client)}` },
        pull,
        path("fk-walk", taken),
        steps,
        dot("fk-local", taken.at(-1), 5.5),
      );
    });
    const trail = partOf(run.server, round ? round - 1 + merging : 0);
    const versions = trail.slice(0, -1).map((point) => dot("fk-version", point, 2.5));
    moving.replaceChildren(...walks, path("fk-trail", trail), ...versions, dot("fk-server", trail.at(-1), 6.5));
    const distance = run.distances[Math.floor(time)];
    const phase = progress > WALKING + 1e-9 ? "The server merges" : "Clients descend";
    status.textContent =
      time === round ? `${distance === null ? "Very far" : short(distance)} from the optimum` : phase;
  }

  return { element: html("section", { class: "fk-stack" }, title, map, status), layout, draw };
}

/** The first `steps` steps along `points`. The last may be a fraction of one. */
function partOf(points, steps) {
  const whole = Math.floor(steps);
  const [from, to = from] = points.slice(whole);
  return [...points.slice(0, whole + 1), from.map((value, axis) => value + (to[axis] - value) * (steps - whole))];
}

export default hosted(render);
