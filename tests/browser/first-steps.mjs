// A newcomer, with nothing but the first sign-in link.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { agent, approve, cardOf, cli, env, fill, finish, inspect, order, press, refused, see, signIn, until } from "./stage.mjs";

const page = await signIn(env.GREETING.match(/http\S+\/link\/\w+/)[0], (welcome) => inspect(welcome, "welcome"));
const open = (name) => page.getByRole("link", { name }).first().click();
for (const name of ["History", "Sessions", "Jobs", "Connections", "Rules", "Evidence", "Settings", "Live"]) {
  await open(name);
  await page.getByRole("heading", { name, exact: true }).waitFor();
  await inspect(page, `empty-${name.toLowerCase()}`);
}

await open("Add a host");
await fill(page, { Name: "web", Address: "no-user" });
await page.getByLabel("Key file").setInputFiles(env.USER_KEY);
await until("the key is read", () => page.locator("[name=key]").inputValue());
await press(page, "Add, then check its key");
await see(page, "expected USER@HOST");
await refused(422);
await inspect(page, "connection-new");
await fill(page, { Address: env.HOST_ADDRESS });
// No button can be pressed before the script that sends its form has come.
await page.route("**/forms.js", (route) => setTimeout(() => route.continue(), 1500), { times: 1 });
await press(page, "Add, then check its key");
await press(page, "Show the key that the host offers");
await see(page, env.HOST_FINGERPRINT);
assert.match(page.url(), /\/connections\//);
await inspect(page, "connection-untrusted");
await press(page, "Trust this key");
await page.locator("#title").getByText("trusted", { exact: true }).waitFor();
await page.waitForLoadState();
await press(page, "Test");
await see(page.locator("#result"), "sftp");

await open("Live");
await open("Add an agent");
await fill(page, { "Agent’s name": "coder" });
await page.locator("[name=client]").selectOption("claude-code");
await press(page, "Add the agent");
await see(page, "claude mcp add");
const coder = await agent(await page.locator("#token").textContent());

await open("Live");
await see(page, "Nothing waits");
const asked = coder.exec(String.raw`printf 'step \033[32m%s\033[0m\n' one; until [ -e go ]; do sleep 0.1; done; echo step two >&2`);
await until("the tab counts it", async () => (await page.title()).startsWith("(1) "));
const [call] = cli("pending");
await see(cardOf(page, call), "a test");
await approve(page, call);
await see(page.locator("#running call-output"), "step one");
assert.equal(await page.locator("#running .green").textContent(), "one");
writeFileSync(`${env.HOST_HOME}/go`, "");
assert.equal((await coder.outcome(await asked)).stderr, "step two\n");
await see(page.locator("#recent"), "done");

await open("History");
await fill(page, { Search: "STEP TWO" });
await press(page, "Filter");
await page.waitForURL(/text=STEP/);
await page.locator("tbody a").click();
const output = () => page.locator("call-output pre").textContent();
await until("all output is shown", async () => (await output()) === "step one\nstep two\n");
await see(page.locator(".timeline"), "by admin via console");
const frames = await page.evaluate(() => {
  const [screen, seen] = [document.querySelector("call-output pre"), []];
  return new Promise((done) => {
    new MutationObserver(() => seen.push(screen.textContent) && screen.textContent.includes("two") && done(seen)).observe(screen, { childList: true });
    document.querySelector('[data-do="play"]').click();
  });
});
assert.deepEqual(frames, ["", "step one\n", "step one\nstep two\n"]);

await order("change the host key");
await page.goto("/connections/web");
await press(page, "Show the key that the host offers");
await see(page, "The key has changed");
await see(page.locator("#offered"), env.HOST_FINGERPRINT);
await inspect(page, "connection-changed");
await page.getByLabel("I know why").check();
await press(page, "Trust the new key instead");
await until("the new key is trusted", () => cli("connection", "show", "web")[0].hostKeys[0].fingerprint !== env.HOST_FINGERPRINT);
await finish();
