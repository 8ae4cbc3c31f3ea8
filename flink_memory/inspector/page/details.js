// One memory: where it came from, its history, and what can be done to it.

const historyCall = latestOnly();

function markSelected() {
  for (const node of document.querySelectorAll("[data-id]")) {
    node.setAttribute("aria-current", node.dataset.id === state.selected?.id);
  }
}

async function select(memory, { reveal = true } = {}) {
  const panel = $("details");
  const hadFocus = panel.contains(document.activeElement);
  state.selected = memory;
  panel.classList.toggle("idle", !memory);
  markSelected();
  if (!memory) {
    historyCall(null);
    fill(panel, el("p", { class: "quiet" }, "Choose a memory to see where it came from, and how it has changed."));
    return;
  }
  const history = el("div", { hidden: "" });
  const value = memory.attribute ? memory.fact_value : memory.value;
  fill(
    panel,
    el("div", {}, heading(memory), el("h2", { class: value.length > 80 ? "value text long" : "value text", dir: "auto" }, value)),
    memory.source?.text != null && el("blockquote", { dir: "auto", "aria-label": "Source text" }, memory.source.text),
    facts(memory),
    history,
    !state.readOnly && actions(memory),
  );
  if (hadFocus) panel.focus({ preventScroll: true });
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

function facts(memory) {
  const { session, ...metadata } = memory.additional_metadata;
  const rows = [
    ["Source", memory.source && memory.source.text == null ? (memory.source.id ? "erased or expired" : "given as a fact") : null],
    ["Since", `${minuteOf(began(memory))} UTC`],
    ["Until", memory.valid_to && `${minuteOf(ended(memory))} UTC`],
    ["Session", session == null ? "none" : typeof session === "string" ? session : JSON.stringify(session)],
    ["Expires", memory.expires_at ? `${minuteOf(Date.parse(memory.expires_at))} UTC` : "never"],
    ["Quote expires", memory.source?.expires_at && `${minuteOf(Date.parse(memory.source.expires_at))} UTC`],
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
    { class: "row", "data-id": version.id, onclick: () => select(version) },
    el("bdi", { class: "text" }, clipped(version.fact_value ?? version.value, 200)),
    el("span", { class: "quiet" }, period(version)),
  );
  return el("li", {}, button);
}

function actions(memory) {
  const current = standing(memory) !== "ended" && !memory.is_source;
  const button = (label, onclick, attributes = {}) => el("button", { onclick, ...attributes }, label);
  const pin = () => change("correct", memory, { pinned: !memory.pinned }, memory.pinned ? "Unpinned." : "Pinned.");
  const end = () => change("retract", memory, {}, "Ended. It stays in the history.");
  const row = el(
    "div",
    { class: "actions" },
    (memory.shared ? current && memory.attribute : !memory.is_source) && button("Correct", () => edit(memory, row)),
    current && !memory.shared && button(memory.pinned ? "Unpin" : "Pin", pin, { title: "A pinned memory is in every context, and never expires" }),
    current && memory.attribute && button("End", end, { title: "It no longer holds, but stays in the history" }),
    button("Delete", () => erase(memory), { class: "danger" }),
  );
  return row;
}

function edit(memory, row) {
  const box = el("textarea", { rows: 2, required: "", dir: "auto", "aria-label": "New value" });
  box.value = memory.fact_value ?? memory.value;
  const cancel = () => {
    form.replaceWith(row);
    row.firstChild.focus();
  };
  const form = el(
    "form",
    {
      onsubmit: (event) => {
        event.preventDefault();
        change("correct", memory, { value: box.value }, "Corrected. The old value stays in the history.");
      },
      onkeydown: (event) => {
        if (event.key === "Escape") {
          event.stopPropagation();
          cancel();
        } else if (event.key === "Enter" && event.target === box && !event.shiftKey && !event.isComposing) {
          event.preventDefault();
          form.requestSubmit();
        }
      },
    },
    box,
    el("div", { class: "actions" }, el("button", { class: "primary" }, "Save"), el("button", { type: "button", onclick: cancel }, "Cancel")),
  );
  row.replaceWith(form);
  box.focus();
  box.select();
}

async function change(name, memory, request, message) {
  const view = state.view;
  const changed = await call(name, { ...place(), id: memory.id, ...request });
  toast(message);
  if (state.view === view) await openSet(place().key, place().set, changed?.id ?? null);
}

async function erase(memory) {
  const along = memory.is_source ? "the facts that were drawn from it" : "its earlier wordings and the text that it came from";
  if (await ask("Delete this memory?", `“${clipped(memory.value, 160)}” is erased, with ${along}. This cannot be undone.`, "Delete")) {
    await change("delete", memory, {}, "Deleted.");
  }
}
