// Live across a crash and a clean stop, in more tabs than a browser has connections.

import assert from "node:assert/strict";
import { agent, approve, cardOf, cli, finish, order, see, signIn, until } from "./stage.mjs";

const [page, bot] = [await signIn(), await agent()];
await page.context().addInitScript(() => {
  window.Notification = class extends EventTarget {
    static permission = "granted";
    constructor(_, { body }) {
      super();
      localStorage.setItem("told", `${localStorage.getItem("told") ?? ""}${body};`);
    }
  };
});
await page.reload();
const tabs = [];
for (let count = 0; count < 7; count++) {
  tabs.push(await page.context().newPage());
  await tabs.at(-1).goto("/jobs");
}
await page.bringToFront();

for (const end of ["kill", "stop"]) {
  const before = await bot.exec(`echo before the ${end}`);
  await cardOf(page, before).waitFor();
  await order(end);
  await see(page, "Reconnecting");
  await order("serve");
  await page.locator("#offline").waitFor({ state: "hidden" });
  const after = await bot.exec(`echo after the ${end}`);
  for (const tab of tabs) await until("every tab counts both", async () => (await tab.title()).startsWith("(2) "));
  for (const call of [before, after]) await approve(page, call);
  assert.equal((await bot.outcome(before)).stdout, `before the ${end}\n`);
}
assert.equal(await page.evaluate(() => localStorage.getItem("told")), "deploy-bot: exec on web;".repeat(4));

// Another tab takes over the stream, and learns by itself that the sign-in has ended.
await page.close();
await bot.exec("echo once more");
for (const tab of tabs) await until("the others still hear", async () => (await tab.title()).startsWith("(1) "));
cli("user", "add", "second", "--role", "admin");
cli("user", "disable", "admin");
await tabs[0].waitForURL(/sign-in/);

// A tab may ask for something just as the sign-in ends.
await finish(/net::ERR_|EventSource|status of 401/);
