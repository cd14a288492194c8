// The keys of Live, and the moments at which they must do nothing.

import assert from "node:assert/strict";
import { agent, approve, cardOf, cli, finish, press, ready, see, signIn, until } from "./stage.mjs";

const [page, bot] = [await signIn(), await agent()];
let approvals = 0;
page.on("request", (request) => (approvals += request.url().endsWith("/approve")));

/** Presses A and clicks Approve in the very moment in which the page comes to match `selector`. */
async function ambush(selector, cause) {
  await page.evaluate((wanted) => {
    window.sprung = new Promise((done) => {
      const watch = new MutationObserver(() => {
        if (!document.querySelector(wanted)) return;
        watch.disconnect();
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
        document.querySelector(".card .primary").click();
        done(document.querySelectorAll("[aria-busy]").length);
      });
      watch.observe(document.body, { childList: true, subtree: true });
    });
  }, selector);
  const caused = await cause();
  assert.equal(await page.evaluate(() => window.sprung), 0, `something was sent at ${selector}`);
  return caused;
}

// A card appears, moves, or takes the place of one that was decided here.
const first = await ambush(".card", () => bot.exec("echo first"));
const [second, third] = [await bot.exec("echo second"), await bot.exec("echo third")];
await cardOf(page, third).waitFor();
await ready(page, first);
await ambush("#live .notice", () => cli("halt", "--agent", "coder"));
await press(page, "Resume");
await page.locator("#live .notice").waitFor({ state: "detached" });
await ambush(`#waiting:not(:has(#call-${first.callId}))`, () => approve(page, first));
assert.equal((await bot.outcome(first)).stdout, "first\n");

// A key that is held down, or that comes with Control.
await ready(page, second);
await page.keyboard.press("Control+a");
await page.evaluate(() => document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", repeat: true, bubbles: true })));

// The chosen card is withdrawn, and no other takes its place however long the person hesitates.
await ambush(`#waiting:not(:has(#call-${second.callId}))`, () => bot.call("cancel_call", { callId: second.callId }));
await page.locator(`#call-${third.callId}[data-steady]`).waitFor();
await page.keyboard.press("a");
await see(page, "Keys are off");
await page.keyboard.press("Escape");
await page.keyboard.press("a");
await see(page, "No request is chosen");

// What is typed survives other requests arriving, and its letters are no keys.
await page.keyboard.press("j");
await page.keyboard.press("d");
await page.keyboard.type("ask again ");
const fourth = await bot.exec("touch fourth");
await cardOf(page, fourth).waitFor();
await page.keyboard.type("after the backup\n");
assert.match((await bot.outcome(third)).error, /ask again after the backup/);
assert.equal(approvals, 1);

await ready(page, fourth);
await page.keyboard.press("r");
await page.keyboard.type("8h");
await approve(page, fourth, "Enter");
assert.equal(cli("rule", "list")[0].pattern, "touch fourth");

// The end of a long command has to be in view.
const long = await bot.exec(`echo harmless${"\n".repeat(80)}echo the end`);
await ready(page, long);
await page.evaluate(() => scrollTo(0, 0));
await page.keyboard.press("a");
await see(page, "was not in view to its end");
assert.equal(approvals, 2);
await approve(page, long);

// A link chooses its card, and a dead link chooses none.
const [ignored, linked] = [await bot.exec("echo ignored"), await bot.exec("echo up; sleep 311")];
await page.goto("/history");
await page.goto(`/#call-${first.callId}`);
await see(page, "not among those waiting");
assert.equal(await page.locator(".card[aria-current]").count(), 0);
await page.goto(`/#call-${linked.callId}`);
await ready(page, linked);
await page.keyboard.press("g");
await approve(page, linked, "Enter");
assert.deepEqual(cli("pending").map(({ callId }) => callId), [ignored.callId]);

await see(page.locator("#running call-output"), "up");
await press(page.locator("#running"), "Stop");
assert.match((await bot.outcome(linked)).error, /A person stopped/);
await press(page, "Halt");
await press(page, "Halt now");
await until("it is halted", async () => (await bot.exec("true")).code === "halted");
await finish();
