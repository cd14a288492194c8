// The gateway's event stream. A browser allows six connections to a host, so one tab listens for all.

/**
 * Says that something changed, and not what: each page then asks at its own pace.
 * @typedef {object} Pulse
 * @property {number} steps Changes with every event other than output.
 * @property {number} chunks Changes with output.
 * @property {number} beat Changes every few seconds.
 * @property {number} waiting
 * @property {{id: string, text: string}[]} newest Of the waiting requests.
 */

/** For requests that no one asked for, which must not keep a sign-in alive. */
export const UNATTENDED = { "Sshledger-Unattended": "yes" };

const RETRY_MS = 1000;
const SILENCE_MS = 20_000;

/** @param {(pulse: Pulse | null, leads: boolean) => void} hear Gets null while the gateway is out of reach. */
export function listen(hear) {
  // Plain HTTP away from loopback has no locks.
  if (!navigator.locks) return connect((pulse) => hear(pulse, true));

  const tabs = new BroadcastChannel("pulse");
  /** @type {Pulse | null | undefined} */
  let own;
  tabs.addEventListener("message", ({ data }) => {
    if (data !== "hello") hear(data, false);
    else if (own !== undefined) tabs.postMessage(own);
  });
  tabs.postMessage("hello");
  void navigator.locks.request("pulse", () => {
    connect((pulse) => {
      own = pulse;
      tabs.postMessage(pulse);
      hear(pulse, true);
    });
    return new Promise(() => {});
  });
}

/**
 * EventSource gives up for good on a proxy's error page, and never notices a dead link, so this does its own retrying.
 * @param {(pulse: Pulse | null) => void} hear
 */
function connect(hear) {
  const source = new EventSource("/pulse");
  let watchdog = setTimeout(lost, SILENCE_MS);
  function lost() {
    clearTimeout(watchdog);
    source.close();
    hear(null);
    setTimeout(() => connect(hear), RETRY_MS);
  }
  source.addEventListener("error", lost);
  source.addEventListener("message", ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lost, SILENCE_MS);
    hear(JSON.parse(data));
  });
}
