// The open key and set, the list and the search.

const LIST_STEP = 50;
const viewCall = latestOnly();
const searchCall = latestOnly();
const chatCall = latestOnly();
let listed = LIST_STEP;
let searched = "";
let searchTimer;

/** The address holds all of the view, so that Back, a reload and a link each bring it back. */
function noteAddress(isStep) {
  const { key, set } = place();
  const asOf = state.asOf === null ? null : new Date(state.asOf).toISOString();
  const parts = Object.entries({ key: key ?? "", set, id: state.selected?.id, "as-of": asOf, q: searched || null });
  const address = `#${new URLSearchParams(parts.filter(([, value]) => value != null))}`;
  if (address !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", address);
}

/** Go to another key or set. */
const go = ({ key, set }) => openSet({ key, set, id: null, asOf: null, query: "" }, true);

/** Read the open set again, and show this memory. */
const reopen = (id) => openSet({ ...place(), id, asOf: state.asOf, query: searched }, false);

/** `key` is null for the shared sets. */
async function openSet({ key, set, id, asOf, query }, isStep) {
  $("main").setAttribute("aria-busy", true);
  const view = await viewCall("memories", { key, set });
  $("main").removeAttribute("aria-busy");
  if (!view.known) return drawBlank("No such key", `Nothing is remembered of ${view.key.text}. It was never seen, or has been forgotten.`);
  if (!state.view || place().key !== key || place().set !== view.set) {
    listed = LIST_STEP;
    $("adding").hidden = true;
  }
  searchCall(null);
  const found = state.results?.matches.find((memory) => memory.id === id && memory.is_source);
  Object.assign(state, { view, asOf, results: null });
  searched = $("query").value = query;
  drawOwner();
  drawChat();
  drawMemories();
  select(view.memories.find((memory) => memory.id === id) ?? found ?? null, { reveal: false });
  noteAddress(isStep);
  await search();
}

function drawMemories() {
  if (!state.view.memories.length) return;
  drawTimeline();
  drawAsOf();
  drawList();
}

/** Shows what a running job adds. The details stay as they are, so that no button changes under the hand. */
async function watch() {
  const started = Date.now();
  try {
    if (document.hidden || $("question").open || !$("problem").hidden || $("main").hasAttribute("aria-busy")) return;
    const { view } = state;
    const [before, page] = [keyPage, await call("keys", { query: $("key-query").value, offset: keyPage.offset })];
    if (keyPage === before && JSON.stringify(page) !== JSON.stringify(before)) drawKeys(page);
    if (!view) return !location.hash && page.keys.length && !before.total && start();
    const fresh = await call("memories", place());
    const content = ({ sets, memories }) => JSON.stringify([sets, memories.map((memory) => memory.version)]);
    if (state.view === view && fresh.known && fresh.set === view.set && content(fresh) !== content(view)) {
      state.view = fresh;
      drawOwner();
      drawMemories();
      search();
    }
  } catch {
    // The next thing that the person does reports it.
  } finally {
    setTimeout(watch, Math.min(1500 + 5 * (Date.now() - started), 8000));
  }
}

function drawOwner() {
  const { key, sets, set, memories, wrote_to } = state.view;
  $("problem").hidden = $("blank").hidden = true;
  $("owner").hidden = false;
  fill($("title"), key ? keyLabel(key) : "Shared by all keys");
  const tab = (name) => el("button", { "aria-pressed": name === set, onclick: () => go({ key: place().key, set: name }) }, name);
  const sharedTab = (name) => el("button", { onclick: () => go({ key: null, set: name }) }, `${name} (shared)`);
  fill($("sets"), sets.map(tab), wrote_to.map(sharedTab));
  $("erasers").hidden = state.readOnly || !key;
  $("add").hidden = $("delete-set").hidden = set === null;
  $("content").hidden = !memories.length;
  $("empty").hidden = memories.length > 0;
  $("empty").textContent =
    set !== null ? "Nothing is remembered in this set." : wrote_to.length ? "This key has written only to shared sets." : "There are no memory sets here.";
  markKey();
}

/** A key's chat is read only while its section is open. */
async function drawChat() {
  const { key } = place();
  $("chat").hidden = key === null;
  fill($("messages"));
  if (key === null || !$("chat").open) return chatCall(null);
  const { messages, total } = await chatCall("chat", { key });
  const remark = total ? `The last ${counted(messages.length, "message")} of ${total}.` : "There are no messages.";
  fill($("messages"), (!total || total > messages.length) && el("li", { class: "quiet" }, remark), messages.map(messageRow));
}

function messageRow({ session, role, name, value, tool_calls, at, expires_at }) {
  const about = [session, name ? `${role} ${name}` : role, minuteOf(Date.parse(at))];
  if (expires_at) about.push(`expires ${dayOf(Date.parse(expires_at))}`);
  const text = [value, ...tool_calls.map((made) => JSON.stringify(made))].filter(Boolean).join("\n");
  return el("li", {}, el("div", { class: "quiet" }, about.filter(Boolean).join(" · ")), el("bdi", {}, clipped(text, 4000)));
}

function drawBlank(title, text) {
  state.view = null;
  $("owner").hidden = true;
  $("blank").hidden = false;
  fill($("blank"), el("h2", {}, title), el("p", {}, text));
  markKey();
}

function drawList() {
  const { results } = state;
  const memories = results ? results.matches : state.view.memories.filter(holds).reverse();
  const when = state.asOf === null ? "now" : `as of ${minuteOf(state.asOf)}`;
  const title = results ? `Best matches ${when}` : `Remembered ${when}`;
  fill($("list-title"), `${title} `, badge(memories.length.toLocaleString("en")));
  fill(
    $("list"),
    memories.slice(0, listed).map(memoryRow),
    !memories.length && el("li", { class: "quiet" }, results ? "Nothing matches." : "Nothing holds at this time."),
  );
  $("more").hidden = memories.length <= listed;
  $("context-box").hidden = !results;
  $("context-title").textContent = `Context that the agent would be given${state.asOf === null ? "" : " now"}`;
  $("context").textContent = results ? results.context || "(nothing)" : "";
  markSelected();
}

function memoryRow(memory) {
  const button = el(
    "button",
    { class: "row", "data-id": memory.id, onclick: () => choose(memory) },
    memory.score !== null && el("span", { class: "score", title: "Score" }, memory.score.toFixed(2)),
    el("bdi", { class: "text clamped" }, clipped(memory.value, 600)),
    memory.pinned && badge("pinned", true),
    memory.compacted && badge("summary"),
    memory.is_source && badge("source text"),
    el("span", { class: "quiet" }, dayOf(began(memory))),
  );
  return el("li", {}, button);
}

function setAsOf(moment) {
  state.asOf = moment;
  drawAsOf();
  if (!searched) drawList();
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => state.view && search(), 150);
  noteAddress(false);
}

async function search() {
  if (!searched || !state.view.memories.length) return;
  // The store counts microseconds, so a change in this millisecond has to be included.
  const as_of = state.asOf === null ? null : new Date(state.asOf).toISOString().replace("Z", "999Z");
  if (!state.results) {
    fill($("list-title"), "Searching…");
    fill($("list"));
  }
  try {
    state.results = await searchCall("search", { ...place(), query: searched, as_of });
  } finally {
    drawList();
  }
}

function startSearch() {
  searched = $("query").value.trim();
  noteAddress(Boolean(searched));
  if (searched) return search();
  searchCall(null);
  state.results = null;
  drawList();
}

async function start(fresh = false) {
  $("problem").hidden = true;
  const page = await loadKeys(keyPage.offset, fresh);
  const wanted = new URLSearchParams(location.hash.slice(1));
  const asOf = Date.parse(wanted.get("as-of"));
  const view = { set: wanted.get("set"), id: wanted.get("id"), asOf: isNaN(asOf) ? null : asOf, query: wanted.get("q") ?? "" };
  if (wanted.has("key")) await openSet({ ...view, key: wanted.get("key") || null }, false);
  else if (page.keys.length || page.shared.length) await openSet({ ...view, key: page.keys[0]?.id ?? null }, false);
  else if (page.total || page.loading) drawBlank("Choose a key", "Its memories appear here.");
  else drawBlank("Nothing is remembered yet", "Memories appear here once the job has committed them, at a checkpoint.");
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  startSearch();
};
$("chat").ontoggle = drawChat;
$("query").oninput = () => $("query").value || startSearch();
$("more").onclick = () => {
  listed += LIST_STEP;
  drawList();
  $("list").children[listed - LIST_STEP].firstChild.focus();
};
$("refresh").onclick = () => start(true);
$("skip").onclick = (event) => {
  event.preventDefault();
  $("main").focus();
};

$("delete-set").onclick = async () => {
  const { key, set } = place();
  const text = `All that it holds for ${clipped(state.view.key.text, 80)} is erased, with its history. This cannot be undone.`;
  if (await ask(`Delete the set “${set}”?`, text, "Delete set")) {
    await call("delete-set", { key, set });
    toast("The set is deleted.");
    await Promise.all([loadKeys(), go({ key, set: null })]);
  }
};

$("forget").onclick = async () => {
  const { key } = state.view;
  const name = clipped(key.text, 80) + (key.type === "text" ? "" : ` (${key.type})`);
  const text = "Every set of this key is erased, with its chat and short-term memory and its writes to shared sets. This cannot be undone.";
  if (await ask(`Forget ${name}?`, text, "Forget")) {
    await call("forget", { key: key.id });
    drawBlank(`${name} is forgotten`, "To remove the text from the store’s files too, run flink-memory purge.");
    await loadKeys();
    $("key-query").focus();
  }
};

addEventListener("keydown", (event) => {
  if ($("question").open || event.target.matches("input:not([type=range]), textarea")) return;
  if (event.key === "/") {
    event.preventDefault();
    $("key-query").select();
  } else if (event.key === "Escape" && state.selected) {
    choose(null);
  }
});
addEventListener("popstate", () => start());
arrowKeys($("list"));
start();
setTimeout(watch, 1500);
