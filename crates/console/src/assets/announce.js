// Getting a person's attention: the count in the tab and the menu, notifications, and passing messages.

const TOAST_MS = 6000;
const MOST_TOASTS = 3;
const title = document.title;
const offer = document.getElementById("notify");

/** @type {Set<string> | undefined} */
let known;

/**
 * @param {import("./pulse.js").Pulse} pulse
 * @param {boolean} leads Only one tab notifies.
 */
export function announce({ waiting, newest }, leads) {
  document.title = waiting ? `(${waiting}) ${title}` : title;
  const count = document.getElementById("waiting-count");
  count?.replaceChildren(String(waiting));
  count?.toggleAttribute("hidden", !waiting);

  const fresh = newest.find(({ id }) => known && !known.has(id));
  known = new Set(newest.map(({ id }) => id));
  if (!fresh || !leads || globalThis.Notification?.permission !== "granted") return;
  try {
    const notification = new Notification("A request waits for you", { body: fresh.text, tag: fresh.id });
    notification.addEventListener("click", () => {
      window.focus();
      // A tab on another page may hold a half-filled form.
      window.open(`/#call-${fresh.id}`, location.pathname === "/" ? "_self" : "live");
    });
  } catch {
    // Phones notify only through a service worker.
  }
}

/**
 * @param {string} message
 * @param {"error" | ""} tone An error stays until it is closed, or others take its place.
 */
export function toast(message, tone = "") {
  const toasts = document.getElementById("toasts");
  if (toasts?.lastChild?.firstChild?.textContent === message) toasts.lastChild.remove();
  const line = Object.assign(document.createElement("p"), { textContent: message, className: tone });
  toasts?.append(line);
  if (toasts && toasts.childElementCount > MOST_TOASTS) toasts.firstChild?.remove();
  if (!tone) return void setTimeout(() => line.remove(), TOAST_MS);
  const close = Object.assign(document.createElement("button"), { className: "small", ariaLabel: "Close" });
  close.addEventListener("click", () => line.remove());
  line.append(close);
}

if (offer && globalThis.Notification?.permission === "default") {
  offer.hidden = false;
  offer.addEventListener("click", async () => {
    offer.hidden = (await Notification.requestPermission()) !== "default";
  });
}
