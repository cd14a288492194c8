// Sends forms without leaving the page, so that a refusal loses nothing that was typed.
import { toast } from "./announce.js";
import "./once.js";
import { create, sign } from "./passkey.js";
import { refresh } from "./refresh.js";
import { hasJustMoved } from "./steady.js";

/**
 * @typedef {object} Reply
 * @property {string} [error]
 * @property {string} [done] A passing message.
 * @property {boolean} [partly] That message is to stay.
 * @property {string} [go] The page to open.
 * @property {string} [show] Markup from the gateway, for the form's `data-result`.
 * @property {import("./passkey.js").SignRequest} [sign] Nothing was done yet: a passkey must sign first.
 */

const LARGEST_FILE = 1 << 20;
/** The HTTP status of a change that was not made, since it will erase something. */
const NEEDS_CONSENT = 428;

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (event.defaultPrevented || !(form instanceof HTMLFormElement) || !form.hasAttribute("data-send")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  if (hasJustMoved(form, event)) return toast("Nothing was done: that button had only just moved. Look, then press again.");
  const question = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (question && !confirm(question)) return;

  const fields = new FormData(form, event.submitter);
  // A button with an action of its own only tries something out.
  const trial = event.submitter?.getAttribute("formaction");
  form.ariaBusy = "true";
  form.querySelector(":scope > .error")?.remove();
  const reply = await sendSigned(trial ?? form.getAttribute("action") ?? "", fields, form.dataset.creates);
  // It stays busy while the next page loads.
  if (reply.go) return open(reply.go);
  form.ariaBusy = null;

  if (reply.error) {
    complain(form, reply.error);
    document.dispatchEvent(new CustomEvent("refused", { detail: form }));
  } else {
    if (reply.done) toast(reply.done, reply.partly ? "error" : "");
    form.closest("dialog")?.close();
    if (!trial && form.dataset.send === "reset") form.reset();
  }
  show(document.getElementById(form.dataset.result ?? ""), reply);
  void refresh();
});

/**
 * @param {string} url
 * @param {FormData} fields
 * @param {string | undefined} creates For whom to make a passkey first.
 * @returns {Promise<Reply>}
 */
async function sendSigned(url, fields, creates) {
  try {
    if (creates) await create(fields, JSON.parse(creates));
    const reply = await send(url, fields);
    if (!reply.sign) return reply;
    await sign(fields, reply.sign);
    return await send(url, fields);
  } catch (error) {
    return { error: /** @type {Error} */ (error).message };
  }
}

/** @param {string} page */
function open(page) {
  const isHere = new URL(page, location.href).href.split("#")[0] === location.href.split("#")[0];
  location.assign(page);
  if (isHere && page.includes("#")) location.reload();
}



/**
 * What is shown only once, such as a token, stays whatever comes after it.
 * @param {HTMLElement | null} place
 * @param {Reply} reply
 */
function show(place, reply) {
  if (!place) return;
  const kept = place.querySelectorAll(":scope > [data-once]");
  place.innerHTML = reply.show ?? "";
  const renewed = place.firstElementChild?.getAttribute("data-once");
  place.append(...Array.from(kept).filter((old) => old.getAttribute("data-once") !== renewed));
  if (reply.show) place.firstElementChild?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  const dialog = document.getElementById(target.dataset.opens ?? "");
  if (dialog instanceof HTMLDialogElement) dialog.showModal();
  if (target.hasAttribute("data-closes")) target.closest("dialog")?.close();
});

/**
 * @param {string} url
 * @param {FormData} fields
 * @returns {Promise<Reply>}
 */
async function send(url, fields) {
  const body = new URLSearchParams();
  for (const [name, value] of fields) if (typeof value === "string") body.append(name, value);
  try {
    const response = await fetch(url, { method: "POST", body, redirect: "manual" });
    if (response.status === NEEDS_CONSENT) {
      if (!confirm(`${(await response.json()).error} Go ahead?`)) return { error: "Nothing was changed." };
      fields.set("consent", "given");
      return await send(url, fields);
    }
    if (response.headers.get("Content-Type") === "application/json") return await response.json();
    if (response.type === "opaqueredirect" || response.status === 401) {
      return { error: "You are signed out, so nothing was done. Reload the page to sign in." };
    }
    return { error: `That was refused with HTTP status ${response.status}. Reload the page, and try again.` };
  } catch {
    return { error: "The gateway did not answer, so this may or may not have been done. Check before you try again." };
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {string} message
 */
function complain(form, message) {
  if (!form.isConnected || form.matches(".row, .card form")) return toast(message, "error");
  const line = Object.assign(document.createElement("p"), { className: "error", role: "alert", textContent: message });
  form.append(line);
  line.scrollIntoView({ block: "nearest" });
}

// A file chooser fills in the text box that it names.
document.addEventListener("change", async ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !target.files?.[0]) return;
  const box = target.form?.elements.namedItem(target.dataset.into ?? "");
  if (target.files[0].size > LARGEST_FILE) toast("That file is larger than 1 MiB. Is it the right one?", "error");
  else if (box instanceof HTMLTextAreaElement) box.value = await target.files[0].text();
});
