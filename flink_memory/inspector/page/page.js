// The open key and set, the list and the search.

const LIST_STEP = 50;
const viewCall = latestOnly();
const searchCall = latestOnly();
const chatCall = latestOnly();
let listed = LIST_STEP;
let searched = "";
let searchTimer;

/** `key` is null for the shared sets. Opening the set that is open keeps its time, search and choice. */
async function openSet(key, set, selectedId = state.selected?.id) {
  $("main").setAttribute("aria-busy", true);
  const view = await viewCall("memories", { key, set });
  $("main").removeAttribute("aria-busy");
  if (!state.view || place().key !== key || place().set !== view.set) {
    searchCall(null);
    Object.assign(state, { asOf: null, results: null });
    [listed, searched, selectedId, $("query").value] = [LIST_STEP, "", null, ""];
  }
  state.view = view;
  history.replaceState(null, "", `#${new URLSearchParams({ key: key ?? "", set: view.set ?? "" })}`);
  drawOwner();
  drawChat();
  select(view.memories.find((memory) => memory.id === selectedId) ?? null, { reveal: false });
  if (view.memories.length) {
    drawTimeline();
    drawAsOf();
    drawList();
    await search();
  }
}

function drawOwner() {
  const { key, sets, set, memories } = state.view;
  $("problem").hidden = $("blank").hidden = true;
  $("owner").hidden = false;
  fill($("title"), key ? keyLabel(key) : "Shared by all keys");
  const hadFocus = $("sets").contains(document.activeElement);
  const tab = (name) => el("button", { "aria-pressed": name === set, onclick: () => openSet(place().key, name) }, name);
  fill($("sets"), sets.map(tab));
  if (hadFocus) $("sets").querySelector("[aria-pressed=true]")?.focus();
  $("erasers").hidden = state.readOnly || !key;
  $("delete-set").hidden = set === null;
  $("content").hidden = !memories.length;
  $("empty").hidden = memories.length > 0;
  $("empty").textContent = set === null ? "There are no memory sets here." : "Nothing is remembered in this set.";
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
  history.replaceState(null, "", location.pathname + location.search);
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
    { class: "row", "data-id": memory.id, onclick: () => select(memory) },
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
  clearTimeout(searchTimer);
  if (searched) searchTimer = setTimeout(search, 150);
  else drawList();
}

async function search() {
  if (!searched) return;
  // The store counts microseconds, so a change in this millisecond has to be included.
  const as_of = state.asOf === null ? null : new Date(state.asOf).toISOString().replace("Z", "999Z");
  if (!state.results) fill($("list-title"), "Searching…");
  try {
    state.results = await searchCall("search", { ...place(), query: searched, as_of });
  } finally {
    drawList();
  }
}

function startSearch() {
  searched = $("query").value.trim();
  if (searched) return search();
  searchCall(null);
  state.results = null;
  drawList();
}

async function start(fresh = false) {
  $("problem").hidden = true;
  const page = await loadKeys(keyPage.offset, fresh);
  const wanted = new URLSearchParams(location.hash.slice(1));
  if (wanted.has("key")) await openSet(wanted.get("key") || null, wanted.get("set"));
  else if (page.keys.length || page.shared.length) await openSet(page.keys[0]?.id ?? null, null);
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
$("refresh").onclick = $("retry").onclick = () => start(true);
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
    await Promise.all([loadKeys(), openSet(key, null)]);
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
    select(null);
  }
});
addEventListener("hashchange", () => start());
arrowKeys($("list"));
start();
