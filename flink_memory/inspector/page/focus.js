// Keeps the keyboard's place: when the focused control is redrawn, hidden or disabled, its nearest like takes over.

const CONTROLS = "button:not([tabindex='-1']), input, textarea, summary";
const isUsable = (node) => node.isConnected && !node.disabled && node.checkVisibility();
const controlsIn = (node) => [...node.querySelectorAll(CONTROLS)];
const nameOf = (node) => node.dataset.id ?? node.dataset.key ?? node.dataset.action ?? node.textContent;
let focused = null;

addEventListener("focusin", ({ target }) => {
  if ($("question").contains(target)) return;
  const around = [];
  for (let node = target.parentElement; node; node = node.parentElement) {
    if (node.id || node === document.body) around.push([node, controlsIn(node).indexOf(target)]);
  }
  focused = { target, name: nameOf(target), around };
});
addEventListener("pointerdown", () => $("question").open || (focused = null));

function keepFocus() {
  if (!focused || isUsable(focused.target) || $("question").open) return;
  for (const [node, place] of focused.around.filter(([node]) => isUsable(node))) {
    const all = controlsIn(node);
    const byDistance = [...all.slice(Math.max(place, 0)), ...all.slice(0, Math.max(place, 0)).reverse()].filter(isUsable);
    const next = byDistance.find((control) => nameOf(control) === focused.name) ?? byDistance[0];
    if (next) return next.focus({ preventScroll: true });
  }
}

new MutationObserver(keepFocus).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden", "disabled"] });
