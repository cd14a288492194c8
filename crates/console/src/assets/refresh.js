// Fetches the page again, and brings its `data-live` regions up to date without disturbing the person.
import { UNATTENDED } from "./pulse.js";

const LEAST_PAUSE_MS = 150;
const TIMEOUT_MS = 30_000;
/** These belong to the browser's side. */
const OWN_ATTRIBUTES = new Set(["aria-current", "data-steady", "open"]);

let wanted = false;
let busy = false;

/** One request at a time, with pauses that grow with its cost, so a slow browser or page only lags. */
export async function refresh() {
  wanted = true;
  if (busy || !document.querySelector("[data-live]")) return;
  busy = true;
  while (wanted && !document.hidden) {
    wanted = false;
    const start = performance.now();
    // The next pulse tries again.
    await update().catch(() => {});
    await new Promise((resume) => setTimeout(resume, LEAST_PAUSE_MS + 2 * Math.min(performance.now() - start, 1000)));
  }
  busy = false;
}

document.addEventListener("visibilitychange", () => wanted && refresh());

async function update() {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(location.href, { headers: UNATTENDED, redirect: "manual", signal });
  if (response.type === "opaqueredirect" || [401, 403, 404].includes(response.status)) return location.reload();
  if (!response.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [scrolled, focused] = [scrollY, document.activeElement];
  for (const region of document.querySelectorAll("[data-live]")) {
    const next = page.getElementById(region.id);
    if (next) morph(region, next);
  }
  if (focused?.matches("input, textarea") && !focused.isConnected) document.dispatchEvent(new Event("fieldgone"));
  document.dispatchEvent(new CustomEvent("refreshed", { detail: scrollY !== scrolled }));
}

/**
 * An element with `data-keep` is left alone for as long as that value stays the same.
 * @param {Node} old
 * @param {Node} next
 */
function morph(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (OWN_ATTRIBUTES.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unmatched = Map.groupBy(old.childNodes, identity);
  const pairs = Array.from(next.childNodes, (child) => ({ child, match: unmatched.get(identity(child))?.shift() }));
  for (const gone of [...unmatched.values()].flat()) {
    // A choice must not turn into another by itself.
    if (!(gone instanceof HTMLOptionElement && gone.selected)) gone.remove();
  }
  let place = old.firstChild;
  for (const { child, match } of pairs) {
    if (match) morph(match, child);
    if (match && match === place) place = match.nextSibling;
    else old.insertBefore(match ?? child, place);
  }
}

/**
 * Only nodes that agree in this are turned into one another. So a button never comes to stand for something else.
 * @param {Node} node
 */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const value = node instanceof HTMLOptionElement ? node.value : "";
  return [node.nodeName, node.id, node.getAttribute("data-keep"), node.getAttribute("action"), value].join();
}
