// A form that leaves the page is sent once. A second click would abandon the answer to the first, and with it a
// one-time link or code.

/** After this, a form whose answer never came can be sent again. */
const RETRY_MS = 30_000;

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post" || form.hasAttribute("data-send")) return;
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), RETRY_MS);
});

// A page that comes back from the browser's cache is no longer on its way to another.
window.addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.forms) form.ariaBusy = null;
});
