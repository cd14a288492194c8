// What the scenarios share: a browser, an agent and the command line. See tests/gateway/browser.rs.
// With SCREENSHOTS set to a directory, each page that is inspected is saved there in light, dark and phone width.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

export const { env } = process;
const load = createRequire(`${env.NODE_PACKAGES}/`);
const PATIENCE_MS = 180_000;
const DESK = { width: 1280, height: 900 };
const FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

const browser = await load("playwright-core").chromium.launch({ executablePath: env.CHROMIUM, args: FLAGS, timeout: PATIENCE_MS });
const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
export const complaints = [];
/** What the pages have asked, and had confirmed. */
export const questions = [];

/** Has the Rust side do something. */
export async function order(what) {
  console.log(what);
  await answers.next();
}

export function cli(...words) {
  const lines = execFileSync(env.SSHLEDGER_BIN, [...words, "--json"], { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });
  return lines.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}

export async function until(what, holds) {
  for (const start = Date.now(); !(await holds()); await sleep(50)) assert(Date.now() - start < PATIENCE_MS, `waited in vain until ${what}`);
}

/** Another connection to the same host. */
export function addHost(name, ...options) {
  cli("connection", "add", name, env.HOST_ADDRESS, "--key", env.USER_KEY, ...options);
  cli("connection", "trust", name, "--fingerprint", env.HOST_FINGERPRINT);
}

/** The official MCP client. */
export async function agent(token = cli("agent", "add", "deploy-bot")[0].token) {
  const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
  const client = new Client({ name: "typescript", version: "1" }, { versionNegotiation: { mode: "auto" } });
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${env.SSHLEDGER_URL}/mcp`), { requestInit }));
  const call = async (name, given) => (await client.callTool({ name, arguments: given }, { timeout: 3 * PATIENCE_MS })).structuredContent;
  const onWeb = (name, given) => call(name, { connection: "web", reason: "a test", ...given });
  return {
    call,
    onWeb,
    exec: (command, more) => onWeb("exec", { command, ...more }),
    async outcome(result) {
      await until("the call has ended", async () => {
        if (!result.receipt) result = await call("await_call", { callId: result.callId, waitSec: 5 });
        return result.receipt;
      });
      return result;
    },
  };
}

/** A browser of its own. */
export async function newPage() {
  const context = await browser.newContext({ baseURL: env.SSHLEDGER_URL, viewport: DESK, timezoneId: "Asia/Tokyo" });
  context.setDefaultTimeout(PATIENCE_MS);
  context.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  context.on("weberror", (thrown) => complaints.push(`thrown: ${thrown.error()}`));
  context.on("dialog", (dialog) => {
    if (dialog.type() !== "confirm") return complaints.push("a dialog opened");
    questions.push(dialog.message());
    return dialog.accept();
  });
  return context.newPage();
}

/** A browser of its own, on Live. */
export async function signIn(link = cli("user", "link")[0].url, onArrival = async () => {}) {
  const page = await newPage();
  await page.goto(link);
  await onArrival(page);
  for (const needed of await page.locator("[type=password][required]").all()) await needed.fill("a long enough password");
  await press(page, "Continue");
  await page.getByRole("heading", { name: "Live" }).waitFor();
  return page;
}

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const see = (within, text) => within.getByText(text).filter({ visible: true }).first().waitFor();
export const unfold = (page, name) => page.locator("summary", { hasText: name }).click();
export const cardOf = (page, { callId }) => page.locator(`#call-${callId}`);
export const ready = (page, { callId }) => page.locator(`#call-${callId}[aria-current][data-steady]`).waitFor();

export async function fill(within, fields) {
  for (const [label, value] of Object.entries(fields)) await within.getByRole("textbox", { name: label, exact: true }).fill(value);
}

/** Presses the key until the card goes. On a slow machine the card may have moved again just before. */
export async function approve(page, call, key = "a") {
  const answered = page.waitForResponse("/approve");
  await until("the key is taken", async () => {
    await ready(page, call);
    await page.keyboard.press(key);
    return page.evaluate((id) => !document.querySelector(`#call-${id}`) || !!document.querySelector(`#call-${id}[data-steady]`), call.callId);
  });
  assert.equal((await answered).status(), 200);
  await cardOf(page, call).waitFor({ state: "detached" });
}

/** Expects the one complaint that a browser makes of a refusal. */
export async function refused(status) {
  await until("the refusal is logged", () => complaints.length > 0);
  assert.match(complaints.shift(), new RegExp(`status of ${status}`));
}

/** No serious finding of axe-core in light or dark, and nothing wider than a phone. */
export async function inspect(page, name) {
  await page.evaluate(load("axe-core").source);
  await page.evaluate(() => scrollTo(0, 0));
  const picture = (look) => env.SCREENSHOTS && page.screenshot({ path: `${env.SCREENSHOTS}/${name}-${look}.png`, fullPage: true, caret: "initial" });
  for (const [colorScheme, only] of [["dark", { runOnly: ["color-contrast"] }], ["light", {}]]) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate((options) => axe.run({ ...options, preload: false, resultTypes: ["violations"] }), only);
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    complaints.push(...serious.map(({ id, nodes }) => `${name}, ${colorScheme}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`));
    await picture(colorScheme);
  }
  await page.setViewportSize({ width: 1024, height: 750 });
  if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) complaints.push(`${name} is wider than 1024 px`);
  await picture("1024");
  await page.setViewportSize({ width: 375, height: 750 });
  if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) complaints.push(`${name} is wider than a phone`);
  await picture("phone");
  await page.setViewportSize(DESK);
}

/** Tabs may complain until the browser has closed, so the expected complaints are left out only then. */
export async function finish(expected) {
  await browser.close();
  assert.deepEqual(complaints.filter((complaint) => !expected?.test(complaint)), []);
  process.exit(0);
}
