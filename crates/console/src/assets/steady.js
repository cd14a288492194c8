// A button in a list must not be pressed for the one that stood in its place a moment ago.

/** Less than it takes to read a row, and more than it takes to stop a finger. */
export const STEADY_MS = 600;

/** @type {WeakMap<Element, {place: number, since: number}>} */
const seen = new WeakMap();

/** @param {boolean} isFirst Nothing stood anywhere before the page was loaded. */
function watch(isFirst = false) {
  for (const form of document.querySelectorAll("form[data-acts]")) {
    const place = Math.round(form.getBoundingClientRect().top + scrollY);
    if (seen.get(form)?.place === place) continue;
    const record = { place, since: isFirst ? 0 : performance.now() + STEADY_MS };
    seen.set(form, record);
    if (isFirst) continue;
    const button = form.querySelector("button");
    button?.setAttribute("aria-disabled", "true");
    setTimeout(() => seen.get(form) === record && button?.removeAttribute("aria-disabled"), STEADY_MS);
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {Event} event
 */
export function hasJustMoved(form, event) {
  watch();
  return event.timeStamp < (seen.get(form)?.since ?? 0);
}

watch(true);
document.addEventListener("refreshed", () => watch());
new ResizeObserver(() => watch()).observe(document.body);
