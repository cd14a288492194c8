// The gateway renders every page. These modules keep it current, and carry keys and forms back.
import "./forms.js";
import "./queue.js";
import "./terminal.js";
import { announce } from "./announce.js";
import { listen } from "./pulse.js";
import { refresh } from "./refresh.js";

// The gateway shows and reads times in the zone that this cookie names. A page made before it knew is loaded again.
const zone = `sshledger_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
const knows = () => document.cookie.split("; ").includes(zone);
if (!knows()) {
  document.cookie = `${zone}; Path=/; Max-Age=31536000; SameSite=Lax`;
  if (knows() && document.querySelector("time")) location.reload();
}

/** @type {import("./pulse.js").Pulse | null} */
let last = null;

listen((pulse, leads) => {
  document.getElementById("offline")?.toggleAttribute("hidden", pulse !== null);
  if (pulse) announce(pulse, leads);
  // Without a stream the page still asks, which is how it learns that its sign-in has ended.
  const beat = pulse?.beat !== last?.beat && document.querySelector('[data-live="beat"]');
  if (!pulse || pulse.steps !== last?.steps || beat) refresh();
  if (pulse && (pulse.chunks !== last?.chunks || pulse.steps !== last.steps)) {
    document.dispatchEvent(new Event("output"));
  }
  last = pulse;
});
