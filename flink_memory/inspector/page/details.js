// One memory: where it came from, and its history.

const historyCall = latestOnly();

function markSelected() {
  for (const node of document.querySelectorAll("[data-id]")) {
    node.setAttribute("aria-current", node.dataset.id === state.selected?.id);
  }
}

/** What a click on a memory does. Back returns to the one before. */
function choose(memory) {
  const isOther = memory?.id !== state.selected?.id;
  const shown = select(memory);
  noteAddress(isOther);
  return shown;
}

async function select(memory, { reveal = true } = {}) {
  const panel = $("details");
  state.selected = memory;
  panel.classList.toggle("idle", !memory);
  markSelected();
  if (!memory) {
    historyCall(null);
    fill(panel, el("p", { class: "quiet" }, "Choose a memory to see where it came from, and how it has changed."));
    return;
  }
  const history = el("div", { hidden: "" });
  const corrected = correctedAt(memory);
  const value = memory.attribute ? memory.fact_value : memory.value;
  fill(
    panel,
    el("div", {}, heading(memory), el("h2", { class: value.length > 80 ? "value text long" : "value text", dir: "auto" }, value)),
    !corrected && memory.source?.text != null && el("blockquote", { dir: "auto", "aria-label": "Source text" }, memory.source.text),
    facts(memory, corrected),
    history,
    !state.readOnly && actions(memory),
  );
  if (reveal) panel.scrollIntoView({ block: "nearest" });

  const versions = await historyCall("history", { ...place(), id: memory.id });
  history.hidden = versions.length < 2;
  fill(history, el("h3", {}, "History"), el("ol", {}, versions.map(versionRow)));
  markSelected();
}

function heading(memory) {
  const what = memory.is_source ? "source text" : memory.compacted ? "summary" : memory.subject ? "fact" : "item";
  return el(
    "header",
    {},
    el("span", { class: "quiet" }, memory.attribute ? laneName(memory) : what),
    memory.pinned && badge("pinned", true),
    badge(standing(memory), standing(memory) === "current"),
  );
}

/** When a correction gave a fact this wording, or null. The source's words are then those of an earlier one. */
function correctedAt(memory) {
  const family = memory.revision_of ?? memory.id;
  const isEarlier = (other) => other.revision_of === family && other.value !== memory.value && ended(other) <= began(memory);
  const earlier = memory.subject && state.view.memories.filter(isEarlier).at(-1);
  if (!earlier) return null;
  // A fact that has ended, or has not begun, is corrected for all of its period.
  return began(earlier) === ended(earlier) ? Date.parse(memory.updated_at) : ended(earlier);
}

function facts(memory, corrected) {
  const { session, ...metadata } = memory.additional_metadata;
  const unquoted = memory.source && memory.source.text == null ? (memory.source.id ? "erased or expired" : "given as a fact") : null;
  const rows = [
    ["Source", corrected ? `a correction, made ${minuteOf(corrected)} UTC` : unquoted],
    ["Since", `${minuteOf(began(memory))} UTC`],
    ["Until", memory.valid_to && `${minuteOf(ended(memory))} UTC`],
    ["Session", corrected ? null : session == null ? "none" : typeof session === "string" ? session : JSON.stringify(session)],
    ["Expires", memory.expires_at ? `${minuteOf(Date.parse(memory.expires_at))} UTC` : "never"],
    ["Quote expires", corrected ? null : memory.source?.expires_at && `${minuteOf(Date.parse(memory.source.expires_at))} UTC`],
    ["Writer", memory.shared ? memory.key : null],
    ["Role", memory.role],
    ["Metadata", Object.keys(metadata).length ? el("code", {}, JSON.stringify(metadata)) : null],
    ["Id", el("code", {}, memory.id)],
  ];
  return el("dl", {}, rows.filter(([, value]) => value != null).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

function versionRow(version) {
  const button = el(
    "button",
    { class: "row", "data-id": version.id, onclick: () => choose(version) },
    el("bdi", { class: "text" }, clipped(version.fact_value ?? version.value, 200)),
    el("span", { class: "quiet" }, period(version)),
  );
  return el("li", {}, button);
}
