// One lane for each attribute, and the "as of" control.

const ROW_REM = 2;
const axis = { start: 0, end: 1, changes: [] };
const share = (time) => Math.min(Math.max((time - axis.start) / (axis.end - axis.start), 0), 1);
let bars = [];

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `500 ${getComputedStyle(document.body).fontSize} ${getComputedStyle(document.body).fontFamily}`;
const textWidth = (text) => ruler.measureText(text).width;

function drawTimeline() {
  const { memories, total } = state.view;
  axis.changes = [...new Set(memories.flatMap((m) => [began(m), ended(m)]))].filter(isFinite).sort((a, b) => a - b);
  // The axis stops soon after the last change, however long ago that was, and its end stands for now.
  const [first, last] = [axis.changes[0], axis.changes.at(-1)];
  const span = last - first || DAY;
  [axis.start, axis.end] = [first - span * 0.02, last + span * 0.35];

  const lanes = new Map();
  for (const memory of memories.filter((m) => m.attribute)) {
    const name = laneName(memory);
    if (!lanes.has(name)) lanes.set(name, []);
    lanes.get(name).push(memory);
  }
  const others = memories.filter((m) => !m.attribute);
  $("lanes").parentNode.style.setProperty("--longest", Math.max(8, ...[...lanes.keys()].map((name) => name.length)));
  bars = [];
  fill(
    $("lanes"),
    [...lanes].map(([name, facts]) => lane(name, facts, false)),
    others.length > 0 && lane(lanes.size ? "other" : "items", others, true),
  );
  $("lanes").classList.remove("long");
  $("lanes").classList.toggle("long", $("lanes").scrollHeight > $("lanes").clientHeight);
  $("cut").hidden = total === memories.length;
  $("cut").textContent = `Showing ${counted(memories.length, "version")} of ${total.toLocaleString("en")}. A search reaches them all.`;
  drawTicks();
  markSelected();
}

/** A bar that is too short for its value has that beside it. Bars and labels that would overlap get a row each. */
function lane(name, memories, dots) {
  const track = el("div", { class: "track" });
  const width = Math.max($("ticks").offsetWidth, 100);
  const rowEnds = [];
  for (const memory of memories) {
    const [left, right] = [share(began(memory)), share(ended(memory))];
    const value = clipped(memory.fact_value ?? memory.value, 200);
    const label = `${name}: ${value}, ${period(memory)}`;
    const short = clipped(value, 24);
    const narrow = !dots && (right - left) * width < textWidth(short) + 16;
    const reach = narrow ? right + (textWidth(`${short} ${monthOf(began(memory))}`) + 32) / width : right;
    let row = dots ? 0 : rowEnds.findIndex((end) => end <= left);
    if (row < 0) row = rowEnds.length;
    rowEnds[row] = reach;
    const words = [el("bdi", {}, narrow ? short : value), !narrow && memory.pinned && el("small", {}, "pinned"), el("small", {}, narrow ? monthOf(began(memory)) : period(memory))];
    const bar = el(
      "button",
      { class: dots ? "bar dot" : narrow ? "bar narrow" : "bar", "data-id": memory.id, "aria-label": label, title: label, onclick: () => choose(memory) },
      !dots && el("span", {}, words),
    );
    bar.style.left = `${left * 100}%`;
    bar.style.top = `${row * ROW_REM}rem`;
    // The list has these too, so they need not each be a stop for the Tab key.
    if (dots) bar.tabIndex = -1;
    else bar.style.width = `calc(${(right - left) * 100}% - ${memory.valid_to ? 2 : 0}px)`;
    bar.classList.toggle("open", !dots && !memory.valid_to);
    bars.push([bar, memory]);
    track.append(bar);
  }
  track.style.height = `${rowEnds.length * ROW_REM - 0.25}rem`;
  return el("div", { class: "lane", role: "group", "aria-label": name }, el("div", { class: "label", title: name }, name), track);
}

/** Round times, at the finest step that leaves room for their labels. */
function tickTimes(most) {
  const least = (axis.end - axis.start) / most;
  const times = [];
  const minutes = [1, 5, 15, 30, 60, 180, 360, 720, 1440, 2880, 10080, 20160].map((n) => n * 60_000);
  const step = [1000, 5000, 15_000, ...minutes].find((candidate) => candidate >= least);
  if (step) {
    for (let time = Math.ceil(axis.start / step) * step; time < axis.end; time += step) times.push(time);
    const clock = { timeStyle: step < 60_000 ? "medium" : "short" };
    return times.map((time, n) => [time, time % DAY ? `${n ? "" : `${dayOf(time)}, `}${format(clock)(time)}` : dayOf(time)]);
  }
  const months = [1, 2, 3, 6].find((n) => n * 30 * DAY >= least) ?? 12 * Math.ceil(least / (365 * DAY));
  const year = new Date(axis.start).getUTCFullYear();
  for (let month = 0, time; (time = Date.UTC(year, month)) < axis.end; month += months) {
    if (time >= axis.start) times.push(time);
  }
  const label = format({ year: "numeric", month: months < 12 ? "short" : undefined });
  return times.map((time) => [time, label(time)]);
}

function drawTicks() {
  const width = Math.max($("ticks").offsetWidth, 100);
  const latest = Math.max(Date.parse(state.view.now), axis.changes.at(-1));
  const ticks = tickTimes(width / (axis.end - axis.start < 14 * DAY ? 150 : 95))
    .filter(([time]) => time <= latest && (1 - share(time)) * width > 100)
    .map(([time, label]) => {
      const tick = el("div", { class: "tick" }, label);
      tick.style.left = `${share(time) * 100}%`;
      return tick;
    });
  fill($("ticks"), ticks, el("div", { class: "tick end" }, "now"));
}

function drawAsOf() {
  const moment = state.asOf ?? Date.parse(state.view.now);
  const position = state.asOf === null ? 1 : share(moment);
  $("cursor").style.left = `${position * 100}%`;
  $("scrub").value = position * $("scrub").max;
  $("scrub").setAttribute("aria-valuetext", state.asOf === null ? "now" : minuteOf(moment));
  if (document.activeElement !== $("as-of")) $("as-of").value = new Date(moment).toISOString().slice(0, 16);
  $("now").disabled = $("later").disabled = state.asOf === null;
  $("earlier").disabled = earlierChange() === undefined;
  for (const [bar, memory] of bars) bar.classList.toggle("holds", holds(memory));
}

/** The change before the one that brought about what is shown. */
const earlierChange = () => axis.changes.filter((time) => time <= (state.asOf ?? Infinity)).at(-2);

$("scrub").oninput = ({ target }) => {
  const position = target.value / target.max;
  setAsOf(position === 1 ? null : Math.round(axis.start + position * (axis.end - axis.start)));
};
$("as-of").onchange = ({ target }) => target.validity.valid && setAsOf(target.value ? target.valueAsNumber : null);
$("now").onclick = () => setAsOf(null);
$("earlier").onclick = () => setAsOf(earlierChange());
$("later").onclick = () => setAsOf(axis.changes.find((time) => time > state.asOf) ?? null);
addEventListener("resize", () => state.view && drawMemories());
arrowKeys($("lanes"));
