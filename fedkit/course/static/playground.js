// The playground's controls and curves. While it trains, each answer from the kernel prompts the next request.

import { drawCurves, reading } from "../../viz/static/chart.js";
import { hosted } from "../../viz/static/host.js";
import { extent, frame, html, menu, roundStep, seriesColor, short, svg, swatch, whenRestyled } from "../../viz/static/shared.js";

// Even a small model's run should last long enough to be watched.
const LEAST_MILLISECONDS_A_SLICE = 70;
const AXES = { time: "virtual time (s)", round: "rounds", work: "examples processed" };

function render({ model, el, signal }) {
  const { strategies, clients, seconds } = model.get("setup");
  const counts = [1, 2, 3, 5, 10, 15, 20, 30, 50, 100].filter((count) => count <= clients);
  let training = false;
  let askedAt = 0;

  /** A control that is greyed out under the protocols that do not use it. */
  function field(name, label, input, show, protocols) {
    const text = html("b");
    input.setAttribute("aria-label", label);
    model.watch([name, "protocol"], () => {
      text.textContent = show(model.get(name)) ?? "";
      input.setAttribute("aria-valuetext", text.textContent || model.get(name));
      input.disabled = protocols?.includes(model.get("protocol")) === false;
    });
    return html("label", { class: "fk-control" }, html("span", {}, label), text, input);
  }

  function dropdown(name, label, options, protocols) {
    const select = html(
      "select",
      { onchange: () => model.send(name, select.value) },
      options.map((value) => html("option", { value }, value)),
    );
    return field(name, label, select, (value) => void (select.value = value), protocols);
  }

  function slider(name, label, values, describe, protocols) {
    const input = html("input", {
      type: "range",
      max: values.length - 1,
      onchange: () => model.send(name, values[input.value]),
    });
    const show = (value) => {
      const gaps = values.map((option) => Math.abs(option - value));
      input.value = gaps.indexOf(Math.min(...gaps));
      return describe(value);
    };
    const control = field(name, label, input, show, protocols);
    input.addEventListener("input", () => (control.querySelector("b").textContent = describe(values[input.value])));
    return control;
  }

  const start = html("button", { class: "fk-primary", onclick: () => (training ? stopWith("pause") : train()) });
  const status = html("span", { class: "fk-muted fk-status" });
  const error = html("div", { class: "fk-error", role: "alert" });
  const code = html("div", { class: "fk-code", tabindex: 0, role: "figure", "aria-label": "Code for this setting" });
  const chart = svg("svg", { class: "fk-chart", role: "img", "aria-label": "Learning curves" });
  const legend = html("div", { class: "fk-curves" });
  const metricMenu = html("span");
  const copy = html(
    "button",
    { onclick: () => (getSelection().selectAllChildren(code), document.execCommand("copy")) },
    "Copy",
  );
  const waiting = () => (model.get("request").number ?? 0) > model.get("answered");

  function ask(action) {
    askedAt = performance.now();
    model.send("request", { action, number: (model.get("request").number ?? 0) + 1 });
    showStatus();
  }

  function train() {
    training = true;
    ask("train");
  }

  function pause() {
    training = false;
    showStatus();
  }

  function stopWith(action) {
    training = false;
    ask(action);
  }

  function onAnswer() {
    if (model.get("error") || (model.get("current").finished && !waiting())) training = false;
    const rest = askedAt + LEAST_MILLISECONDS_A_SLICE - performance.now();
    if (training) setTimeout(() => training && !waiting() && ask("train"), rest);
    drawChart();
    showStatus();
  }

  function showStatus() {
    const { time, round, finished } = model.get("current");
    const resting = !model.get("connected") ? "Stopped" : waiting() ? "Pausing" : finished ? "Finished" : "Paused";
    const state = training ? "Training" : resting;
    start.textContent = training ? "Pause" : "Start";
    const progress = time && `${short(time.at(-1))} of ${seconds} s, round ${short(round.at(-1))}`;
    status.textContent = model.get("error")
      ? "Stopped"
      : time
        ? `${state}: ${progress}`
        : training
          ? state
          : "Choose a setting and press Start.";
  }

  function drawChart() {
    if (!chart.clientWidth) return;
    const curves = [...model.get("earlier"), model.get("current")].filter((curve) => curve.time);
    const metrics = [...new Set(curves.flatMap((curve) => Object.keys(curve.metrics)))];
    const metric = metrics.includes(model.get("metric")) ? model.get("metric") : curves[0]?.metric;
    const against = model.get("against");
    if (metricMenu.dataset.metrics !== metrics.join()) {
      metricMenu.dataset.metrics = metrics.join();
      const show = menu("Show", metrics, metric, (chosen) => model.send("metric", chosen));
      metricMenu.replaceChildren(metrics.length ? show : "", curves[0]?.scored ?? "");
    }
    const lines = curves.map((curve) => ({
      x: curve[against],
      y: curve.metrics[metric] ?? [],
      color: seriesColor(curve.color),
    }));
    const furthest = extent([1, ...lines.map((line) => line.x.at(-1))])[1];
    const end = against === "time" ? seconds : roundStep(furthest);
    drawCurves(chart, lines, { end, xLabel: AXES[against], margin: 14 })(Infinity);
    const entry = ({ color, y }, i) =>
      html(
        "div",
        {},
        swatch(color),
        html("span", {}, curves[i].label),
        html("b", {}, y.at(-1) == null ? "–" : reading(y.at(-1))),
      );
    legend.replaceChildren(...lines.map(entry));
  }

  const root = frame(
    "fk-playground",
    "Playground",
    html(
      "div",
      { class: "fk-bench" },
      html(
        "div",
        { class: "fk-controls" },
        dropdown("protocol", "Protocol", ["Sync", "Async", "Gossip"]),
        dropdown("strategy", "Strategy", strategies, ["Sync", "Async"]),
        slider("concurrency", "Clients at once", counts, (count) => `${count} of ${clients}`, ["Sync", "Async"]),
        slider("buffer", "Buffer", counts, String, ["Async"]),
        slider("alpha", "Label skew", [100, 10, 3, 1, 0.3, 0.1, 0.03, 0.01], (alpha) => `α = ${alpha}`),
        slider("sigma", "Stragglers", [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2], (sigma) => `σ = ${sigma}`),
        slider("dropout", "Dropouts", [0, 0.1, 0.2, 0.3, 0.4, 0.5], (share) => `${short(share * 100)}%`),
      ),
      html(
        "div",
        { class: "fk-stack fk-results" },
        html("div", { class: "fk-row" }, start, html("button", { onclick: () => stopWith("reset") }, "Reset"), status),
        error,
        chart,
        html(
          "div",
          { class: "fk-row fk-axes" },
          metricMenu,
          menu("Against", Object.entries(AXES), model.get("against"), (axis) => model.send("against", axis)),
        ),
        legend,
      ),
    ),
    html(
      "div",
      { class: "fk-stack" },
      html("div", { class: "fk-row fk-code-title" }, html("span", { class: "fk-title" }, "This setting as code"), copy),
      code,
    ),
  );
  el.append(root);

  model.watch(["shown_code"], () => (code.textContent = model.get("shown_code")));
  model.watch(["error"], () => (error.textContent = model.get("error")));
  model.watch(["answered"], onAnswer);
  model.watch(["current", "error"], () => waiting() || training || onAnswer());
  model.watch(["metric", "against"], drawChart);
  model.on("connected", pause);
  whenRestyled(root, signal, drawChart);
  signal.addEventListener("abort", pause);
}

export default hosted(render);
