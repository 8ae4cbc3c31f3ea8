// What can be done to a memory. Each change names the version that is shown, so that none hits a newer one.

const STALE = [404, 412];

function actions(memory) {
  const current = standing(memory) !== "ended" && !memory.is_source;
  const button = (label, action, onclick, attributes = {}) => el("button", { "data-action": action, onclick, ...attributes }, label);
  const pin = () => (memory.pinned ? unpin(memory) : change("correct", memory, { pinned: true }, "Pinned."));
  const end = () => change("retract", memory, {}, "Ended. It stays in the history.");
  const resume = () => change("resume", memory, {}, "It holds again.");
  const row = el(
    "div",
    { class: "actions" },
    (memory.shared ? current && memory.attribute : !memory.is_source) && button("Correct", "correct", () => edit(memory, row)),
    current && !memory.shared && button(memory.pinned ? "Unpin" : "Pin", "pin", pin, { title: "A pinned memory is in every context, and never expires" }),
    current && memory.attribute && button("End", "end", end, { title: "It no longer holds, but stays in the history" }),
    !current && wasEnded(memory) && button("Undo End", "end", resume, { title: "It holds again, with no gap" }),
    button("Delete", "delete", () => erase(memory), { class: "danger" }),
  );
  return row;
}

/** Whether nothing has taken an ended fact's place. */
function wasEnded(memory) {
  const isRival = (other) => other.attribute && laneName(other) === laneName(memory) && (!memory.many || other.value === memory.value);
  const isLater = (other) => other.id !== memory.id && began(other) >= ended(memory);
  return Boolean(memory.attribute) && !memory.revision_of && !state.view.memories.some((other) => isRival(other) && isLater(other));
}

/** Null, after a notice and a fresh view, if the memory is no longer as it is shown. */
async function callOn(name, memory, request) {
  try {
    return await call(name, { ...place(), id: memory.id, version: memory.version, ...request });
  } catch (error) {
    if (!STALE.includes(error.status)) throw error;
    await reopen(memory.id);
    showProblem(`${error.message} This is how it stands now.`, null);
    return null;
  }
}

async function change(name, memory, request, message) {
  const where = JSON.stringify(place());
  const changed = await callOn(name, memory, request).catch((error) => {
    throw Object.assign(error, { retry: () => change(name, memory, request, message) });
  });
  if (changed && state.view && where === JSON.stringify(place())) await reopen(changed.id ?? null);
  if (changed) toast(message);
}

async function unpin(memory) {
  const after = await callOn("correct", memory, { pinned: false, dry_run: true });
  const expires = after?.expires_at && Date.parse(after.expires_at) <= Date.parse(state.view.now);
  const warning = `Only its pin keeps “${clipped(memory.value, 160)}”, which is past this set’s retention. Without it, it expires at once. This cannot be undone.`;
  if (after && (!expires || (await ask("Unpin, and let it expire?", warning, "Unpin")))) {
    await change("correct", memory, { pinned: false }, expires ? "Unpinned. It has expired." : "Unpinned.");
  }
}

async function erase(memory) {
  const answer = ask("Delete this memory?", "Finding what goes with it…", "Delete");
  $("yes").disabled = true;
  let isAnswered = false;
  answer.then(() => (isAnswered = true));
  let reach;
  try {
    reach = await callOn("delete", memory, { dry_run: true });
  } finally {
    if (!reach && !isAnswered) $("question").close();
  }
  if (!reach || isAnswered) return;
  const along = reach.erased.filter((other) => other.id !== memory.id);
  const what = (other) =>
    other.is_source ? "source text" : other.compacted ? "summary" : other.revision_of ? "earlier wording" : other.shared ? `written by ${other.key}` : "fact";
  const text = [
    el("p", {}, `“${clipped(memory.value, 160)}” is erased${along.length ? `, and with it ${counted(along.length, "other item")}` : ", and nothing else"}. This cannot be undone.`),
    along.length > 0 && el("ul", {}, along.map((other) => el("li", {}, badge(what(other)), " ", el("bdi", {}, clipped(other.value, 200))))),
  ];
  fill($("question-text"), text);
  $("yes").disabled = false;
  if (await answer) await change("delete", memory, {}, "Deleted.");
}

/**
 * A form whose save shows its progress, can be cancelled, and keeps what was typed if it fails.
 * `save(ticket)` sends the change, and returns what to do once it is stored.
 */
function editor(fields, save, close) {
  const submit = el("button", { class: "primary", "data-action": "correct" }, "Save");
  const progress = el("span", { class: "quiet", role: "status" });
  let ticket = null;
  const setTicket = (value) => {
    ticket = value;
    form.setAttribute("aria-busy", ticket !== null);
    submit.setAttribute("aria-disabled", ticket !== null);
    fill(progress, ticket !== null && [el("progress", {}), " Saving…"]);
    for (const field of form.querySelectorAll("input, textarea")) field.readOnly = ticket !== null;
  };
  const cancel = async () => {
    if (ticket !== null) {
      if (!(await call("cancel", { ticket })).cancelled) return toast("It is too late to cancel: the change is being stored.");
      setTicket(null);
      toast("Cancelled. Nothing was saved.");
    }
    close();
  };
  const send = async (event) => {
    event.preventDefault();
    if (ticket !== null) return;
    const mine = crypto.randomUUID();
    setTicket(mine);
    try {
      const finish = await save(mine);
      if (ticket === mine) await finish();
    } catch (error) {
      if (ticket === mine) throw Object.assign(error, { retry: () => form.requestSubmit() });
    } finally {
      if (ticket === mine) setTicket(null);
    }
  };
  const onkeydown = (event) => {
    if (event.key === "Escape") {
      event.stopPropagation();
      cancel();
    } else if (event.key === "Enter" && event.target.matches("textarea") && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      form.requestSubmit();
    }
  };
  const buttons = el("div", { class: "actions" }, submit, el("button", { type: "button", "data-action": "correct", onclick: cancel }, "Cancel"), progress);
  const form = el("form", { class: "editor", onsubmit: send, onkeydown }, fields, buttons);
  return form;
}

function edit(memory, row) {
  const box = el("textarea", { rows: 2, required: "", dir: "auto", "data-action": "correct", "aria-label": "New value" });
  box.value = memory.fact_value ?? memory.value;
  const save = async (ticket) => {
    const changed = await callOn("correct", memory, { value: box.value, ticket });
    return async () => {
      if (changed && form.isConnected) await reopen(changed.id);
      if (changed) toast("Corrected. The old value stays in the history.");
    };
  };
  const form = editor([box], save, () => form.replaceWith(row));
  row.replaceWith(form);
  box.focus();
  box.select();
}

$("add").onclick = () => {
  const attribute = el("input", { dir: "auto", list: "attributes", placeholder: "Attribute, such as city (optional)", "aria-label": "Attribute" });
  const known = new Set(state.view.memories.map((memory) => memory.attribute).filter(Boolean));
  const value = el("textarea", { rows: 2, required: "", dir: "auto", placeholder: "Value", "aria-label": "Value" });
  const close = () => {
    $("add").focus();
    $("adding").hidden = true;
  };
  const save = async (ticket) => {
    const { id, outcome } = await call("add", { ...place(), attribute: attribute.value, value: value.value, ticket });
    return async () => {
      close();
      await reopen(id);
      toast(outcome === "added" ? "Added." : outcome === "already-known" ? "That is known already." : "This set does not take that fact.");
    };
  };
  fill($("adding"), editor([attribute, el("datalist", { id: "attributes" }, [...known].map((name) => el("option", { value: name }))), value], save, close));
  $("adding").hidden = false;
  attribute.focus();
};
