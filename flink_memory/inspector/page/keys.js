// The list of keys.

const keyCall = latestOnly();
let keyPage = { offset: 0, page: 0 };
let keyTimer;

async function loadKeys(offset = keyPage.offset, fresh = false) {
  clearTimeout(keyTimer);
  const page = await keyCall("keys", { query: $("key-query").value, offset, fresh });
  drawKeys(page);
  if (page.loading) keyTimer = setTimeout(loadKeys, 700);
  return page;
}

function drawKeys(page) {
  const query = $("key-query").value;
  keyPage = page;
  state.readOnly = page.read_only;
  $("read-only").hidden = !page.read_only;
  $("job").textContent = `Job ${page.job}`;

  const shared = page.shared.filter((name) => name.toLowerCase().includes(query.trim().toLowerCase()));
  const rows = page.keys.map((key) => keyRow(key.id, keyLabel(key), key.sets));
  if (shared.length && !page.offset) rows.splice(query ? rows.length : 0, 0, keyRow(null, "Shared by all keys", shared));
  if (!rows.length && query && !page.loading) rows.push(el("li", { class: "quiet" }, "No key or set matches."));
  fill($("keys"), rows);
  markKey();

  const paged = page.matches > page.page;
  const range = `${(page.offset + 1).toLocaleString("en")}–${(page.offset + page.keys.length).toLocaleString("en")} of `;
  $("key-count").textContent = (paged ? range : "") + counted(page.matches, "key") + (page.loading ? ", reading…" : "");
  $("previous-keys").hidden = $("next-keys").hidden = !paged;
  $("previous-keys").disabled = !page.offset;
  $("next-keys").disabled = page.offset + page.page >= page.matches;
}

function keyLabel(key) {
  return [el("bdi", {}, key.text || "(empty)"), key.type !== "text" && " ", key.type !== "text" && badge(key.type)];
}

function keyRow(id, label, sets) {
  const query = $("key-query").value.trim().toLowerCase();
  const set = query ? sets.find((name) => name.toLowerCase().includes(query)) : null;
  const button = el(
    "button",
    { class: "row", "data-key": id ?? "", onclick: () => go({ key: id, set }) },
    el("span", { class: "name" }, label),
    el("span", { class: "quiet" }, sets.join(", ") || "chat memory only"),
  );
  return el("li", {}, button);
}

function markKey() {
  for (const button of $("keys").querySelectorAll("button")) {
    button.setAttribute("aria-current", state.view !== null && button.dataset.key === (place().key ?? ""));
  }
}

async function turnKeys(pages) {
  await loadKeys(Math.max(keyPage.offset + pages * keyPage.page, 0));
  $("keys").scrollTop = 0;
}

$("previous-keys").onclick = () => turnKeys(-1);
$("next-keys").onclick = () => turnKeys(1);
$("key-query").oninput = () => {
  clearTimeout(keyTimer);
  keyTimer = setTimeout(loadKeys, 120, 0);
};
$("key-query").onkeydown = async (event) => {
  if (event.key === "ArrowDown") {
    event.preventDefault();
    $("keys").querySelector("button")?.focus();
  } else if (event.key === "Enter") {
    await loadKeys(0);
    $("keys").querySelector("button")?.click();
  }
};
arrowKeys($("keys"));
