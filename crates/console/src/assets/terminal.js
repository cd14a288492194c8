// A window onto a call's output: it follows, pages and plays back, and never holds much of it.
import { UNATTENDED } from "./pulse.js";

/**
 * @typedef {object} Piece
 * @property {number} bytes
 * @property {number} ms When it was recorded, from the call's request.
 * @property {[string, string][]} runs Classes and text.
 *
 * @typedef {object} Stretch
 * @property {number} from
 * @property {number} to
 * @property {number} total
 * @property {boolean} open More may come.
 * @property {Piece[]} pieces
 */

const LONGEST_PAUSE_MS = 2000;
const FOLLOW_PAUSE_MS = 150;
const MOST_PIECES = 2000;

/** @param {number} ms */
const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));

class CallOutput extends HTMLElement {
  #screen = /** @type {HTMLElement} */ (this.querySelector("pre"));
  #window = Number(this.dataset.window);
  /** Each piece is then a whole screen, in the place of the last. */
  #screens = "screens" in this.dataset;
  #from = 0;
  #to = 0;
  #total = 0;
  /** Whatever is following or playing stops once this changes. */
  #turn = 0;
  #playing = false;

  connectedCallback() {
    this.onclick = (/** @type {Event} */ { target }) => {
      const action = target instanceof HTMLElement && target.dataset.do;
      if (action === "start") void this.#turnTo({ from: 0 });
      if (action === "earlier") void this.#turnTo({ back: true, until: this.#from });
      if (action === "later") void this.#turnTo({ from: this.#to });
      if (action === "end" || (action === "play" && this.#playing)) void this.#follow();
      else if (action === "play") void this.#play();
    };
    void this.#follow();
  }

  disconnectedCallback() {
    this.#begin();
  }

  #begin(playing = false) {
    this.#playing = playing;
    this.querySelector('[data-do="play"]')?.replaceChildren(playing ? "Stop playback" : "Play back");
    const turn = ++this.#turn;
    return () => turn === this.#turn;
  }

  async #follow() {
    const current = this.#begin();
    for (let first = true; current(); ) {
      const news = new Promise((resume) => document.addEventListener("output", resume, { once: true }));
      // Reading is recorded, so a tab that no one sees reads nothing.
      if (document.hidden) {
        await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
      }
      const stretch = await this.#fetch({ back: true, from: first ? 0 : this.#to });
      if (stretch && current()) {
        if (first || stretch.from !== this.#to) this.#clear(stretch.from);
        this.#append(stretch.pieces, stretch.open || !first || stretch.from > 0);
        if (!stretch.open) return;
        first = false;
      }
      await Promise.all([news, sleep(FOLLOW_PAUSE_MS)]);
    }
  }

  /** @param {Record<string, number | boolean>} query */
  async #turnTo(query) {
    const current = this.#begin();
    const stretch = await this.#fetch(query);
    if (!stretch || !current()) return;
    this.#clear(stretch.from);
    this.#append(stretch.pieces, Boolean(query.back));
  }

  async #play() {
    const current = this.#begin(true);
    this.#clear(0);
    let clock;
    do {
      const stretch = await this.#fetch({ from: this.#to });
      if (!stretch?.pieces.length) break;
      for (const piece of stretch.pieces) {
        await sleep(Math.min(piece.ms - (clock ?? piece.ms), LONGEST_PAUSE_MS) / Number(this.querySelector("select")?.value));
        if (!current()) return;
        clock = piece.ms;
        this.#append([piece], true);
      }
    } while (this.#to < this.#total);
    if (current()) void this.#follow();
  }

  /**
   * @param {Record<string, number | boolean>} query
   * @returns {Promise<Stretch | undefined>}
   */
  async #fetch(query) {
    const parameters = Object.entries({ ...query, bytes: this.#window, screens: this.#screens }).map(([name, value]) => `${name}=${value}`);
    const url = `/calls/${this.dataset.call}/output?${parameters.join("&")}`;
    const response = await fetch(url, { headers: UNATTENDED }).catch(() => {});
    const stretch = await response?.json().catch(() => {});
    if (response?.ok && stretch) {
      this.#total = stretch.total;
      return stretch;
    }
    this.querySelector(".position")?.replaceChildren(stretch?.error ?? "The gateway did not answer.");
    return undefined;
  }

  /** @param {number} from */
  #clear(from) {
    this.#screen.replaceChildren();
    this.#from = this.#to = from;
  }

  /**
   * @param {Piece[]} pieces
   * @param {boolean} toEnd Scrolls along, unless the person has scrolled away.
   */
  #append(pieces, toEnd) {
    const screen = this.#screen;
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
    for (const { bytes, runs } of pieces) {
      const piece = document.createElement("span");
      piece.dataset.bytes = String(bytes);
      for (const [className, textContent] of runs) {
        piece.append(className ? Object.assign(document.createElement("span"), { className, textContent }) : textContent);
      }
      if (this.#screens) screen.replaceChildren(piece);
      else screen.append(piece);
      this.#to += bytes;
    }
    if (this.#screens) return;
    while (this.#to - this.#from > 2 * this.#window || screen.childElementCount > MOST_PIECES) {
      this.#from += Number(screen.firstElementChild?.getAttribute("data-bytes"));
      screen.firstElementChild?.remove();
    }
    if (toEnd && atEnd) screen.scrollTop = screen.scrollHeight;
    this.#showPosition();
  }

  #showPosition() {
    const [before, after] = [this.#from > 0, this.#to < this.#total];
    const [from, to, total] = [this.#from, this.#to, this.#total].map((bytes) => bytes.toLocaleString("en"));
    this.querySelector(".position")?.replaceChildren(before || after ? `Bytes ${from} to ${to} of ${total}` : `${total} bytes`);
    this.querySelector(".pager")?.toggleAttribute("hidden", !before && !after);
    for (const [action, possible] of Object.entries({ start: before, earlier: before, later: after, end: after })) {
      this.querySelector(`[data-do="${action}"]`)?.toggleAttribute("disabled", !possible);
    }
  }
}

customElements.define("call-output", CallOutput);
