"use strict";
// What all parts of the page use. Text reaches the document only through `el` and `textContent`.

const TOKEN = new URLSearchParams(location.search).get("token");
const $ = (id) => document.getElementById(id);

const state = {
  readOnly: false,
  /** The answer to `memories`: a key (null for the shared sets), its sets, and one set's versions. */
  view: null,
  /** Milliseconds since 1970, or null for now. */
  asOf: null,
  /** The memory whose details are shown. */
  selected: null,
  /** The answer to `search`, or null. */
  results: null,
};

/** Attributes that start with "on" are listeners. Children that are null or false are left out. */
function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const badge = (text, on) => el("span", { class: on ? "badge on" : "badge" }, text);

async function call(name, request) {
  const response = await fetch(`api/${name}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${TOKEN}`, "Content-Type": "application/json" },
    body: JSON.stringify(request),
  }).catch(() => {
    throw new Error("The inspector does not answer. Start flink-memory ui again, and open its new address.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

/** Makes calls of which only the latest counts: an overtaken one never settles. */
function latestOnly() {
  let turn = 0;
  return (name, request) => {
    const mine = ++turn;
    return new Promise((resolve, reject) => {
      if (name) call(name, request).then((r) => mine === turn && resolve(r), (e) => mine === turn && reject(e));
    });
  };
}

const place = () => ({ key: state.view.key?.id ?? null, set: state.view.set });

/** `retry` is what “Try again” does. With none, the button is hidden. */
function showProblem(text, retry) {
  $("problem-text").textContent = text;
  $("problem").hidden = false;
  $("problem").scrollIntoView({ block: "nearest" });
  $("retry").hidden = !retry;
  $("retry").onclick = () => {
    $("problem").hidden = true;
    retry();
  };
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showProblem(event.reason.message, event.reason.retry ?? (() => start(true)));
  $("main").removeAttribute("aria-busy");
  if (!$("blank").children.length) fill($("blank"));
});

let toastTimer;
function toast(text) {
  $("problem").hidden = true;
  $("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill($("toast")), 3500);
}

function ask(title, text, verb) {
  const dialog = $("question");
  $("question-title").textContent = title;
  fill($("question-text"), el("p", {}, text));
  $("yes").disabled = false;
  $("yes").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
$("yes").onclick = () => $("question").close("yes");
$("no").onclick = () => $("question").close();

/** Up and down move among a container's buttons. */
function arrowKeys(container) {
  container.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const buttons = [...container.querySelectorAll("button")];
    const next = step && buttons[buttons.indexOf(document.activeElement) + step];
    if (next) {
      event.preventDefault();
      next.focus();
    }
  });
}

const DAY = 86_400_000;
const format = (options) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options }).format;
const dayOf = format({ dateStyle: "medium" });
const monthOf = format({ month: "short", year: "numeric" });
const minuteOf = format({ dateStyle: "medium", timeStyle: "short" });
const counted = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

const began = (memory) => Date.parse(memory.valid_from);
const ended = (memory) => (memory.valid_to ? Date.parse(memory.valid_to) : Infinity);
const holdsAt = (m, moment) => began(m) <= moment && moment < ended(m);
/** Only a fact waits for its date. One that was retracted before then ends as it begins. */
const standing = (m) => {
  if (!m.subject) return m.valid_to ? "ended" : "current";
  const now = Date.parse(state.view.now);
  return holdsAt(m, now) ? "current" : now < began(m) && began(m) < ended(m) ? "upcoming" : "ended";
};
const holds = (m) => (state.asOf === null ? standing(m) === "current" : holdsAt(m, state.asOf));
const period = (m) => (m.valid_to ? `${dayOf(began(m))} – ${dayOf(ended(m))}` : `since ${dayOf(began(m))}`);

function laneName(memory) {
  const whose = memory.subject && memory.subject.toLowerCase() !== "user" ? `${memory.subject}’s ` : "";
  return whose + memory.attribute.replaceAll("_", " ");
}
