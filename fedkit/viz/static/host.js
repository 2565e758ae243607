// Puts a widget on a page, with or without a kernel.
//
// A cell's output holds the widget's script and state, so it can be drawn at any time. If the kernel that made it
// is there too, Jupyter builds the widget's model, and the output follows that.

import { html } from "./shared.js";

const NO_KERNEL = "These controls need the kernel that made them, and it is not there. Run the notebook down to this cell.";
const MILLISECONDS_TO_CONNECT = 1500;
const KERNEL_GONE = ["restarting", "autorestarting", "starting", "terminating", "dead"];

// Each output runs a copy of this file, so the copies meet on `window`.
const links = (window.fedkitLinks ??= new Map());
const linkEvent = (id) => `fedkit-link-${id}`;

/** A widget's default export. `render({ model, el, signal })` draws into `el`, and stops when `signal` aborts. */
export function hosted(render) {
  function mount(el, saved, signal) {
    const note = html("div", { class: "fk-no-kernel", role: "status", hidden: true }, NO_KERNEL);
    const controls = html("fieldset");
    const model = mirror(saved, signal);
    el.append(html("div", { class: "fk-host" }, note, controls));
    render({ model, el: controls, signal });
    if (!saved("_link")?.needed) return;
    const showNote = () => (note.hidden = model.get("connected"));
    model.on("connected", () => ((controls.disabled = !model.get("connected")), showNote()));
    controls.disabled = !model.get("connected");
    setTimeout(showNote, MILLISECONDS_TO_CONNECT);
  }

  return {
    initialize: ({ model, signal }) => void announce(model, signal),
    /** Jupyter calls this for a widget inside another, such as a VBox. */
    render: ({ model, el, signal }) => mount(el, model.get, signal),
    /** output.html calls this. */
    unfold(place, [shared, ...own], state) {
      // In the head, the shared style comes before every widget's own, which may then override it.
      const isKnown = [...document.head.children].some((part) => part.textContent === shared);
      if (!isKnown) document.head.append(html("style", {}, shared));
      place.closest(".jp-RenderedHTMLCommon")?.classList.remove("jp-RenderedHTMLCommon"); // It restyles tables and SVG.
      const saved = (name) => window.fedkitLater?.[state._link?.id]?.[name] ?? state[name]; // See the playground's curves.html.
      place.replaceChildren(html("style", {}, own), whileOnPage((el, signal) => mount(el, saved, signal)));
    },
  };
}

/** An element that `fill(element, signal)` fills whenever it joins the page. `signal` aborts when it leaves. */
function whileOnPage(fill) {
  class Place extends HTMLElement {
    connectedCallback() {
      this.stay = new AbortController();
      this.replaceChildren();
      this.fill(this, this.stay.signal);
    }
    disconnectedCallback() {
      this.stay.abort();
    }
  }
  if (!customElements.get("fedkit-widget")) customElements.define("fedkit-widget", Place);
  return Object.assign(document.createElement("fedkit-widget"), { fill });
}

/** Offer the kernel's model to the widget's outputs, and tell them whenever the kernel comes or goes. */
async function announce({ get, widget_manager: manager }, signal) {
  const { id } = get("_link");
  const [model, { kernel }] = [await manager.get_model(id), manager];
  let isGone = false;
  function tell() {
    isGone ||= signal.aborted || kernel?.isDisposed || KERNEL_GONE.includes(kernel?.status);
    const isReachable = model.comm_live && (kernel?.connectionStatus ?? "connected") === "connected";
    links.set(id, { model, connected: isReachable && !isGone });
    dispatchEvent(new Event(linkEvent(id)));
  }
  for (const change of [kernel?.statusChanged, kernel?.connectionStatusChanged, kernel?.disposed]) change?.connect(tell);
  model.on("comm_live_update", tell);
  signal.addEventListener("abort", tell);
  tell();
}

/** A model that answers from `saved(name)` until the kernel's is announced, and then from that. */
function mirror(saved, signal) {
  const id = saved("_link")?.id;
  const [own, listeners] = [{ connected: false }, []];
  let live;

  const get = (name) => (name in own ? own[name] : live ? live.get(name) : saved(name));
  const tell = (name) => listeners.forEach(([watched, callback]) => watched === name && callback());
  const relay = (event) => event.startsWith("change:") && tell(event.slice("change:".length));
  function keep(name, value) {
    if (get(name) === value) return;
    own[name] = value;
    tell(name);
  }

  function follow() {
    const { model, connected } = links.get(id) ?? {};
    if (!model) return;
    if (model !== live) {
      const before = new Map(listeners.map(([name]) => [name, JSON.stringify(get(name))]));
      live?.off("all", relay);
      live = model.on("all", relay);
      for (const [name, text] of before) if (JSON.stringify(get(name)) !== text) tell(name);
    }
    keep("connected", connected);
  }

  follow();
  addEventListener(linkEvent(id), follow, { signal });
  signal.addEventListener("abort", () => live?.off("all", relay));
  return {
    get,
    on: (name, callback) => listeners.push([name, callback]),
    /** Call `callback` now, and whenever one of these traits changes. */
    watch(names, callback) {
      for (const name of names) listeners.push([name, callback]);
      callback();
    },
    /** Change a trait, here and in the kernel. */
    send(name, value) {
      if (!live) return keep(name, value);
      live.set(name, value);
      live.save_changes();
    },
  };
}
