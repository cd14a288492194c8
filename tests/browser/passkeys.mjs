// Passkeys, with Chromium's virtual authenticator.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { agent, cardOf, cli, env, fill, finish, inspect, press, ready, refused, see, signIn, unfold } from "./stage.mjs";

const PASSWORD = "a long enough password";
const [page, bot] = [await signIn(undefined, (first) => first.getByLabel("Choose a password").fill(PASSWORD)), await agent()];
assert.equal(new URL(page.url()).hostname, "localhost");

async function plugIn(into) {
  const devtools = await into.context().newCDPSession(into);
  await devtools.send("WebAuthn.enable");
  const options = { protocol: "ctap2", transport: "internal", hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
  const { authenticatorId } = await devtools.send("WebAuthn.addVirtualAuthenticator", { options });
  return (isBadUP) => devtools.send("WebAuthn.setResponseOverrideBits", { authenticatorId, isBadUP });
}

function sshKey(name) {
  const file = `${env.SSHLEDGER_HOME}-${name}`;
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", file]);
  return file;
}

async function approve(within, call, button = "Approve") {
  await ready(within, call);
  await press(cardOf(within, call), button);
  await cardOf(within, call).waitFor({ state: "detached" });
  return bot.outcome(call);
}

const skipTouch = await plugIn(page);
await page.goto("/account");
const form = page.locator("#new-passkey");
await form.getByLabel("Current password").fill("not the password");
await press(form, "Add a passkey");
await see(form, "password is wrong");
await refused(401);
await form.getByLabel("Current password").fill(PASSWORD);
await Promise.all([page.waitForEvent("load"), press(form, "Add a passkey")]);
await see(page.locator("#keys"), "SHA256:");
await inspect(page, "passkeys");

// One touch, and none is no approval.
const first = await bot.exec("echo signed");
assert.throws(() => cli("approve", first.callId), /must be signed/);
await page.goto("/");
await skipTouch(true);
await ready(page, first);
await press(cardOf(page, first), "Approve");
await see(page, /without a touch|was not used/);
await skipTouch(false);
assert.equal((await approve(page, first)).stdout, "signed\n");

// It stands in for the TOTP code of sudo.
cli("connection", "edit", "web", "--sudo-totp");
assert.equal((await approve(page, await bot.exec("id -u", { sudo: true }))).stdout, "0\n");

// On a phone, a notice's link leads through the sign-in to the card.
await page.goto("/account");
await press(page, "Sign out");
await page.setViewportSize({ width: 375, height: 750 });
const granted = await bot.exec("touch granted");
await page.goto(`/#call-${granted.callId}`);
const [sent] = await Promise.all([page.waitForRequest((request) => request.method() === "POST"), press(page, "Use a passkey")]);
await ready(page, granted);
await press(cardOf(page, granted), "Grant time");
await approve(page, granted, "Approve and grant");
const [approval] = cli("show", granted.callId, "--approvals");
const [grant] = cli("rule", "list");
assert.match(approval.statement, new RegExp(`adds grant without sudo until ${grant.expiresAt.slice(0, 19)}Z`));
assert.equal(cli("show", granted.callId)[0].approvals[0].signIn.method, "passkey");
cli("rule", "remove", grant.id);
const again = await fetch(sent.url(), { method: "POST", body: new URLSearchParams(sent.postData()), headers: { Origin: env.SSHLEDGER_URL }, redirect: "manual" });
assert.equal(again.status, 401);

// The passkey signs for an SSH key.
const key = sshKey("admin");
await page.goto("/account");
await unfold(page, "Add an SSH key");
await fill(page, { "The text of its .pub file": readFileSync(`${key}.pub`, "utf8") });
await Promise.all([page.waitForEvent("load"), press(page, "Add the key")]);
cli("approve", (await bot.exec("touch by-key")).callId, "--sign-with", key);

// And an SSH key for a passkey, at the command line.
const link = cli("user", "add", "on-call", "--role", "approver", "--all-connections")[0].url;
const [other, own] = [await signIn(link), sshKey("on-call")];
const asOnCall = (words) => execFileSync("sh", ["-c", `"$SSHLEDGER_BIN" --as on-call ${words}`], { input: PASSWORD, stdio: "pipe" });
asOnCall(`user key add on-call ${own}.pub`);
const last = await bot.exec("echo last");
await see(cardOf(other, last), "You sign your approvals");
await plugIn(other);
await other.goto("/account");
await other.locator("#new-passkey").getByLabel("Current password").fill(PASSWORD);
await press(other, "Add a passkey");
const command = await other.locator("#key-result code").innerText();
asOnCall(command.replace(/^sshledger /, "").replace(/KEY$/, own));
await other.goto("/");
assert.equal((await approve(other, last)).stdout, "last\n");

await finish(/status of 422/);
