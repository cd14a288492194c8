// Watching an agent's terminal, taking it over, and playing it back.

import assert from "node:assert/strict";
import { agent, cardOf, finish, inspect, press, ready, see, signIn } from "./stage.mjs";

const [page, bot] = [await signIn(), await agent()];
const command = String.raw`printf 'first\033[H\033[2J<b>drawn</b>\nPassword: '; stty -echo; read -r it; echo "has $(printf %s "$it" | wc -c)"; read -r line; sleep 1; clear; echo "then $line"`;
const terminal = await bot.onWeb("terminal_open", { command });
await ready(page, terminal);
await press(cardOf(page, terminal), "Let it type");
await see(cardOf(page, terminal), `typing in the terminal ${terminal.callId}`);
await press(cardOf(page, terminal), "Approve and allow the rest");
await cardOf(page, terminal).waitFor({ state: "detached" });

await page.goto(`/calls/${terminal.callId}`);
const [section, screen] = [page.locator("#terminal"), page.locator("#terminal call-output pre")];
await see(screen, "Password:");
assert.equal((await screen.textContent()).trim().replace(/ *\n/, "\n"), "<b>drawn</b>\nPassword:");

await press(section, "Take over");
await section.getByLabel("A password").fill("a persons own");
await inspect(page, "terminal");
await press(section, "Type the password");
await see(screen, "has 13");
await press(section, "Hand back");
await see(section, "Take over");

assert.equal((await bot.call("terminal_send", { callId: terminal.callId, text: "more\n" })).status, "done");
await see(screen, "then more");
assert.equal((await bot.outcome(terminal)).exitCode, 0);
await press(section, "Play back");
await see(screen, "has 13");
await see(screen, "then more");
await finish();
