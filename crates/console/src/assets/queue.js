// Deciding the waiting requests by key, and making sure that an approval goes to the card that was meant.
import { toast } from "./announce.js";
import { STEADY_MS } from "./steady.js";

/** For so long after the chosen card has left by itself, no other takes its place. */
const VACANCY_MS = 10_000;

/** @type {WeakMap<Element, {place: string, since: number, timer: number}>} */
const seen = new WeakMap();
/** @type {HTMLElement | undefined} */
let chosen;
/** The card that is being decided here, and what it stood for then. @type {{card: Element, meaning: string} | undefined} */
let decided;
let vacantUntil = 0;
/** Whoever was about to type, or is typing, may not have seen that their field is gone. */
let keysAreOff = false;

const KEYS_ARE_OFF = "Keys are off until you press Escape or click.";

/** @param {Element} card */
const meaningOf = (card) => card.querySelector(".choices")?.getAttribute("data-keep") ?? "";

const cards = () => Array.from(document.querySelectorAll("#waiting .card"), (card) => /** @type {HTMLElement} */ (card));

/**
 * What a card stands for, and where its buttons are.
 * @param {HTMLElement} card
 */
function placeOf(card) {
  const choices = card.querySelector(".choices");
  const top = (/** @type {Element | null} */ part) => Math.round((part?.getBoundingClientRect().top ?? 0) + scrollY);
  return [top(card), top(choices), meaningOf(card)].join();
}

/**
 * Starts the card's time of standing still anew. It runs from the next frame, when the person can first see it.
 * @param {HTMLElement} card
 */
function unsettle(card, place = placeOf(card)) {
  clearTimeout(seen.get(card)?.timer);
  const record = { place, since: Infinity, timer: 0 };
  seen.set(card, record);
  card.removeAttribute("data-steady");
  requestAnimationFrame(() => {
    if (seen.get(card) !== record) return;
    record.timer = setTimeout(() => {
      record.since = performance.now();
      card.setAttribute("data-steady", "");
    }, STEADY_MS);
  });
}

function watchPlaces(always = false) {
  for (const [card, place] of new Map(cards().map((each) => [each, placeOf(each)]))) {
    if (always || seen.get(card)?.place !== place) unsettle(card, place);
  }
}

/**
 * Goes by when the key was pressed, which in a busy browser is well before it is handled.
 * @param {HTMLElement} card
 * @param {Event} event
 */
function wasSteady(card, event) {
  watchPlaces();
  if ((seen.get(card)?.since ?? Infinity) <= event.timeStamp) return true;
  unsettle(card);
  toast("Nothing was approved: that request had only just appeared or moved. Look at it, then press again.");
  return false;
}

/** @param {HTMLElement | undefined} card */
function choose(card) {
  if (card === chosen) return;
  chosen?.removeAttribute("aria-current");
  chosen = card;
  card?.setAttribute("aria-current", "true");
}

/** @param {HTMLElement | undefined} card */
function moveTo(card, focus = true) {
  choose(card);
  if (!card) return;
  if (focus) card.focus({ preventScroll: true });
  card.scrollIntoView({ block: card.offsetHeight > innerHeight - 100 ? "start" : "nearest" });
  unsettle(card);
}

function loseChoice() {
  vacantUntil = performance.now() + VACANCY_MS;
  keysAreOff = true;
  choose(undefined);
  toast(`The request you were looking at was decided elsewhere, withdrawn, or has expired. ${KEYS_ARE_OFF}`);
}

function keepChoice() {
  // After the first of two approvals the card stays, and what ends it then is someone else's doing.
  if (decided?.card.isConnected && meaningOf(decided.card) !== decided.meaning) decided = undefined;
  const ownDoing = chosen !== undefined && chosen === decided?.card;
  if (chosen && !chosen.isConnected) {
    if (ownDoing) choose(undefined);
    else loseChoice();
  }
  const [first] = cards();
  if (chosen || !first) return;
  // Those who have seen it stay empty get to fill it themselves.
  if (performance.now() < vacantUntil) vacantUntil = Infinity;
  else if (ownDoing) moveTo(first);
  else {
    choose(first);
    unsettle(first);
  }
}

function followLink() {
  if (!location.hash.startsWith("#call-")) return keepChoice();
  const card = cards().find((each) => each.contains(document.getElementById(location.hash.slice(1))));
  moveTo(card);
  if (card) return;
  vacantUntil = performance.now() + VACANCY_MS;
  toast("The request in that link is not among those waiting here.");
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  if (key === "escape") {
    keysAreOff = false;
    return chosen && unfold(chosen, null);
  }
  if (key.length > 1 || (event.target instanceof Element && event.target.matches("input, textarea, select"))) return;
  if (keysAreOff) return cards().length ? toast(KEYS_ARE_OFF) : undefined;
  if (key === "j" || key === "k") {
    const all = cards();
    return moveTo(chosen ? (all[all.indexOf(chosen) + (key === "j" ? 1 : -1)] ?? chosen) : all[0]);
  }
  if (!chosen) return key === "a" && cards().length ? toast("No request is chosen. Press J to choose one.") : undefined;
  const button = chosen.querySelector(`button[aria-keyshortcuts="${CSS.escape(key)}"]`);
  // Someone who types, or leans on a key, is not deciding.
  if (event.repeat || !(button instanceof HTMLElement)) return key === " " ? undefined : unsettle(chosen);
  event.preventDefault();
  const { top, bottom } = button.getBoundingClientRect();
  if (top < (document.querySelector(".bar")?.getBoundingClientRect().bottom ?? 0) || top < 0 || bottom > innerHeight) {
    button.scrollIntoView({ block: "nearest" });
    unsettle(chosen);
    if (key === "a") return toast("Nothing was approved: that request was not in view to its end. Now it is.");
  }
  if (key !== "a" || wasSteady(chosen, event)) button.click();
}

/**
 * Shows the form that this button controls, and none of the card's others.
 * @param {HTMLElement} card
 * @param {Element | null} opener
 */
function unfold(card, opener) {
  card.focus({ preventScroll: true });
  for (const button of card.querySelectorAll("[aria-controls]")) {
    const form = document.getElementById(button.getAttribute("aria-controls") ?? "");
    const open = button === opener && form?.hidden === true;
    button.ariaExpanded = String(open);
    form?.toggleAttribute("hidden", !open);
    const field = form?.querySelector("input:not([type=hidden]), select");
    if (open && field instanceof HTMLElement) field.focus();
  }
}

/** @param {Event} event */
const cardOf = ({ target }) => cards().find((card) => target instanceof Node && card.contains(target));

if (document.getElementById("waiting")) {
  document.addEventListener("keydown", onKey);
  document.addEventListener("focusin", (event) => choose(cardOf(event) ?? chosen));
  document.addEventListener("click", (event) => {
    const [card, opener] = [cardOf(event), event.target instanceof Element && event.target.closest("[aria-controls]")];
    if (card && opener) unfold(card, opener);
  });
  document.addEventListener(
    "submit",
    (event) => {
      const card = cardOf(event);
      if (!card) return;
      const approves = event.target instanceof Element && event.target.hasAttribute("data-approves");
      if (approves && !wasSteady(card, event)) event.preventDefault();
      else decided = { card, meaning: meaningOf(card) };
    },
    { capture: true },
  );
  document.addEventListener("refused", (event) => {
    if (!(event instanceof CustomEvent) || !decided?.card.contains(event.detail)) return;
    if (!decided.card.isConnected) loseChoice();
    decided = undefined;
  });
  document.addEventListener("fieldgone", () => (keysAreOff ||= chosen !== decided?.card));
  document.addEventListener("pointerdown", () => (keysAreOff = false));
  // The second half of a double click must not reach a card that the dialog covered.
  document.addEventListener("close", () => watchPlaces(true), { capture: true });
  document.addEventListener("refreshed", (event) => {
    if (vacantUntil === Infinity && (chosen || !cards().length)) vacantUntil = 0;
    keepChoice();
    watchPlaces(event instanceof CustomEvent && event.detail);
  });
  document.addEventListener("visibilitychange", () => watchPlaces(true));
  window.addEventListener("focus", () => chosen && unsettle(chosen));
  window.addEventListener("hashchange", followLink);
  new ResizeObserver(() => watchPlaces()).observe(document.body);
  followLink();
}
