// Stricter approvals, personal credentials and the webhook, as two people meet them.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { agent, approve, cardOf, cli, env, fill, finish, inspect, press, ready, refused, see, signIn, unfold } from "./stage.mjs";

const [page, bot] = [await signIn(), await agent()];
const add = (name) => signIn(cli("user", "add", name, "--role", "approver", "--all-connections")[0].url);

/** RFC 6238, so many steps from now. */
function code(seed, ahead) {
  const bits = Array.from(seed, (letter) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567".indexOf(letter).toString(2).padStart(5, "0"));
  const [key, step] = [Buffer.from(bits.join("").match(/.{8}/g).map((byte) => parseInt(byte, 2))), Buffer.alloc(8)];
  step.writeUInt32BE(Math.floor(Date.now() / 30_000) + ahead, 4);
  const digest = createHmac("sha1", key).update(step).digest();
  return String((digest.readUInt32BE(digest[19] & 15) & 0x7fffffff) % 1e6).padStart(6, "0");
}

async function change(...labels) {
  await page.goto("/connections/web");
  await unfold(page, "Edit this connection");
  if (!(await page.getByLabel("Two different people").isVisible())) await unfold(page, "Stricter approvals");
  for (const label of labels) await page.getByLabel(label).click();
  await Promise.all([page.waitForEvent("load"), press(page, "Save")]);
}

await change("Each person’s own credentials", "Two different people", "owner cannot approve");
await see(page.locator("#credentials"), "missing");
assert.equal((await bot.exec("true")).code, "PERSONAL_CREDENTIALS_REQUIRED");
const form = page.locator("form[action$=credentials]");
await form.getByLabel("Key file").setInputFiles(env.USER_KEY);
await page.waitForFunction(() => document.querySelector("form[action$=credentials] [name=key]").value);
await form.getByLabel("Your sudo password").fill(env.HOST_PASSWORD);
await press(form, "Store them");
await see(page.locator("#credentials"), "with a sudo password");
await inspect(page, "personal");

const [first, second] = [await add("on-call"), await add("release")];
const call = await bot.exec("touch maintenance.flag", { reason: "Drain the host before the release" });
await page.goto("/");
await see(cardOf(page, call), "someone else must approve");
await first.bringToFront();
await ready(first, call);
// The agent's owner issued the link, so it takes the person's own password.
await press(first, "Approve");
await see(first, "no second person");
await refused(422);
await first.goto("/account");
await press(first, "Sign out");
await fill(first, { Name: "on-call", Password: "a long enough password" });
await press(first, "Sign in");
await ready(first, call);
await press(first, "Approve");
await see(cardOf(first, call), "You have approved this.");
await see(cardOf(second, call), "By on-call");
await inspect(second, "second-approver");

// The link of a notice leads to its card, also through the sign-in page.
await second.goto("/account");
await press(second, "Sign out");
await see(second, "No password?");
await second.goto(`/#call-${call.callId}`);
await inspect(second, "sign-in");
await second.getByLabel("Name").fill("release");
await second.getByLabel("Password").fill("a long enough password");
await press(second, "Sign in");
await second.waitForURL(`/#call-${call.callId}`);
await approve(second, call);
assert.equal((await bot.outcome(call)).status, "done");

await change("Two different people", "Every sudo waits");
const sudo = await bot.exec("id -u", { sudo: true, reason: "Check that sudo works" });
await cardOf(first, sudo).getByRole("link", { name: "set up TOTP" }).click();
const seed = await first.locator("#seed").textContent();
const spent = code(seed, 0);
await first.locator("form[action$=totp] [type=password]").fill("a long enough password");
await fill(first, { "The code that the app shows": spent });
await press(first, "Turn on");
await see(first, "On: signing in takes a code");
await first.goto("/");
await ready(first, sudo);
await first.keyboard.press("a");
await first.keyboard.type(spent);
await ready(first, sudo);
await first.keyboard.press("Enter");
await see(first, "The code is wrong");
await refused(401);
await inspect(first, "code");
await fill(first, { "The code from your authenticator app": code(seed, 1) });
await approve(first, sudo, "Enter");
assert.equal((await bot.outcome(sudo)).stdout, "0\n");

// Nothing waits, so nothing is sent there.
await page.goto("/settings");
await unfold(page, "Set the webhook");
await page.getByLabel("Its URL").fill(`${env.SSHLEDGER_URL}/hook`);
await press(page, "Save the webhook");
await see(page.locator("#webhook"), "on, as slack");
await press(page, "Turn it off");
await see(page.locator("#webhook"), "off");

// A change waits for a second admin, and break-glass shows to everyone.
cli("user", "edit", "on-call", "--role", "admin");
cli("settings", "set", "requireSecondAdmin", "true");
assert.throws(() => cli("connection", "edit", "web", "--masking", "off"));
await first.goto("/");
await see(first, "masking true -> false");
await press(first, "Break-glass");
await fill(first, { Reason: "The disk is full" });
await press(first, "Open it");
await see(first, "needs no second person");
await inspect(first, "second-admin");
await press(first, "End it");
await see(first, "It has ended.");
await press(first, "Approve");
await see(first, "Changed.");
assert.equal(cli("connection", "show", "web")[0].masking, false);
await finish();
