// A decision is the one that was shown.

import assert from "node:assert/strict";
import { addHost, agent, cardOf, cli, env, finish, inspect, press, questions, ready, refused, see, signIn, until } from "./stage.mjs";

addHost("web-2");
addHost("web-3");
const [page, bot] = [await signIn(), await agent()];
const fleet = (command, more) => bot.call("execute_command_multi_server", { server_ids: ["web", "web-2", "web-3"], command, purpose: "a test of several hosts", ...more });
const waiting = () => cli("pending").map(({ callId }) => callId);

// Hosts that differ are shown so, and the rules that are added are those that were listed.
cli("connection", "edit", "web", "--guard", "destructive=off");
const mixed = await fleet("rm -rf build", { allowDestructive: true });
await ready(page, mixed);
assert.equal(await cardOf(page, mixed).getAttribute("data-risk"), "danger");
assert.equal(await cardOf(page, mixed).locator(".hosts .tag.danger").count(), 2);
await press(page, "Add a rule");
await see(page.locator(".proposed"), "on web, web-2, web-3, in ~ and below");
await inspect(page, "mixed-hosts");
await ready(page, mixed);
await press(page, "Approve and add the rule");
await see(page, "On web, web-2, web-3: started.");
await bot.outcome(mixed);
const verdict = (...more) => cli("rule", "test", "web", ...more)[0].decision;
assert.deepEqual([verdict("rm -rf build"), verdict("--cwd", "/srv", "rm -rf build")], ["allow", "ask"]);

// A page that has not heard of a change cannot approve.
const stale = await fleet("touch stale");
await ready(page, stale);
await page.route("/approve", (route) => {
  cli("rule", "add", "deny", "touch stale", "--connection", "web-2");
  return route.continue();
}, { times: 1 });
await press(page, "Approve all 3");
await refused(409);
assert.deepEqual(waiting(), [stale.callId]);
await see(cardOf(page, stale), "It would not run");
await ready(page, stale);
await press(page, "Approve all 3");
await see(page, "On web-2: did not run");
await bot.outcome(stale);

// Nothing reaches a card behind the Halt dialog.
const covered = await bot.exec("touch covered");
await ready(page, covered);
const button = await page.getByRole("button", { name: "Approve", exact: true }).boundingBox();
await press(page, "Halt");
await page.keyboard.press("a");
await page.mouse.click(button.x + 5, button.y + 5);
cli("agent", "add", "latecomer");
await page.locator("#halt option", { hasText: "latecomer" }).waitFor({ state: "attached" });
await press(page, "Cancel");
assert.deepEqual(waiting(), [covered.callId]);

// The rest of a message is not taken for keys when its card goes.
const next = await bot.exec("touch next");
await cardOf(page, next).waitFor();
await press(cardOf(page, covered), "Deny");
await page.keyboard.type("not now");
await bot.call("cancel_call", { callId: covered.callId });
await cardOf(page, covered).waitFor({ state: "detached" });
await page.keyboard.type(" just do a backup and a dump\n");
await see(page, "Keys are off");
assert.deepEqual(waiting(), [next.callId]);
cli("deny", next.callId);

// Resume lifts its own halt alone.
cli("halt", "--agent", "latecomer");
cli("halt");
await press(page.locator(".notice", { hasText: "all agents on all connections" }), "Resume");
await see(page, "Other halts still hold");
await see(page, "latecomer on all connections");

// Stop names its command, and ends a rollout.
const rolling = await fleet("sleep 315", { batch_size: 1 });
cli("approve", rolling.callId);
const first = page.locator("#running article");
await see(page.locator("#not-started"), "web-3");
await press(first, "Stop");
assert.match(questions.pop(), /On web: sleep 315/);
assert.deepEqual((await bot.outcome(rolling)).commands.map(({ code }) => code).slice(1), ["rollout_stopped", "rollout_stopped"]);
const all = await fleet("sleep 316", { batch_size: 1 });
cli("approve", all.callId);
await page.goto(`/calls/${all.callId}`);
await see(page.locator("#members"), "running");
await press(page, "Stop all");
await until("every host has ended", () => cli("show", all.callId)[0].members.every(({ finishedAt }) => finishedAt));

// Risks and limits are on the card.
await page.goto("/");
const session = await bot.call("work_session_create", { description: "OPS-9", server_ids: ["web"], sudo_patterns: ["bash *"] });
const long = await bot.onWeb("write_file", { path: `${env.HOST_HOME}/long.txt`, content: "a line of a long file\n".repeat(40_000) });
await see(cardOf(page, session), "sudo without approval");
await see(cardOf(page, long), "Only a part of this change is shown");
await see(cardOf(page, long), "40000");
cli("deny", long.callId);
cli("agent", "revoke", "deploy-bot");
await until("no card promises a run", async () => (await page.getByText("it would still run").count()) === 0);
await finish();
