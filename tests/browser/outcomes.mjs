// An outcome is told as it was.

import assert from "node:assert/strict";
import { once } from "node:events";
import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { addHost, agent, cardOf, cli, env, fill, finish, inspect, press, questions, refused, see, signIn, unfold, until } from "./stage.mjs";

addHost("web-2");
const [page, bot] = [await signIn(), await agent()];
async function run(request) {
  const call = await request;
  cli("approve", call.callId);
  return { ...call, ...(await bot.outcome(call)) };
}

const file = `${env.HOST_HOME}/app.conf`;
writeFileSync(file, "workers = 4\n");
chmodSync(file, 0o666);
const change = { path: file, oldText: "4", newText: "8" };
const plan = await bot.onWeb("run_plan", { steps: [change, { command: "false" }], rollback: [{ path: file, oldText: "8", newText: "4" }] });
const edit = await bot.onWeb("edit_file", { ...change, sessionLabel: "Tune the workers" });
await see(cardOf(page, edit), "+workers = 8");
await inspect(page, "plan-and-edit");
await run(plan);
await run(edit);
await page.goto(`/calls/${plan.callId}`);
await see(page.locator("#members"), "rollback");
await inspect(page, "plan");

await run(bot.exec("kill -9 $$", { sessionLabel: "Look for leaks" }));
const group = await run(bot.call("execute_command_multi_server", { server_ids: ["web", "web-2"], command: "exit 3", purpose: "a test of several hosts" }));
await run(bot.onWeb("start_job", { command: "exit 4" }));
await until("the job has ended", () => cli("history", "--tool", "start_job")[0].outcome === "job exit 4");
await run(bot.onWeb("start_job", { command: "sleep 317" }));

await page.goto("/");
await see(page.locator("#running"), "sleep 317");
assert.equal(await page.getByText("Nothing is running").count(), 0);

// The chart counts what the rows say, but for the lines that sum up a group or a plan.
await page.goto("/history");
for (const tone of ["ok", "busy", "warn"]) {
  const rows = await page.locator(`#calls tr:not(:has(.tag:text-matches("^(group|plan)$"))) td:nth-child(2) .tag.${tone}`).count();
  assert.equal(parseInt(await page.locator(`.legend.${tone}`).textContent()), rows, tone);
}
assert.equal(await page.locator(".legend.warn").textContent(), "5 failed or stopped");
await page.goto("/sessions");
await see(page, "Tune the workers");
await see(page.locator("#sessions tr", { hasText: "Look for leaks" }), "4 failed or stopped");

await page.goto("/jobs");
await press(page, "Cancel job");
assert.match(questions.pop(), /On web: sleep 317/);
await see(page.locator("#jobs"), "cancelled");

await page.goto(`/calls/${group.callId}`);
await see(page, "failed on 2 of 2 hosts");
await page.locator("#members tr", { hasText: "web-2" }).getByRole("link").click();
await page.getByRole("link", { name: group.callId }).waitFor();
assert.match(await page.locator(".timeline .day").first().textContent(), /^\d{4}-\d\d-\d\d JST$/);

// What the page gives as proof is accepted as proof.
const proof = (name) => page.locator(`dt:text-is("${name}") + dd`).textContent();
for (const held of [await proof("Checkpoint"), await proof("Receipt")]) {
  await page.goto("/evidence");
  await unfold(page, "Check against what you hold");
  await fill(page, { "An earlier checkpoint": held });
  await press(page, "Verify the whole log");
  await see(page, "1 given from outside");
}

const other = await bot.exec("id", { sudo: true, username: "nobody" });
await page.goto("/history");
await see(page.locator(`#row-${other.callId}`), "sudo as nobody");

cli("settings", "set", "execStoredOutputLimitBytes", "16MiB");
const cut = await run(bot.exec("yes | head -c 20000000"));
await page.goto(`/calls/${cut.callId}`);
await see(page, "This is not the whole output");
const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Download stdout" }).click()]);
assert.equal(download.suggestedFilename(), `${cut.callId}.incomplete.stdout`);

await page.goto(`/calls/${edit.callId}`);
await press(page, "Revert");
await see(page, "Reverts");
assert.equal(readFileSync(file, "utf8"), "workers = 4\n");

let status = 500;
const receiver = createServer((_, response) => response.writeHead(status).end()).listen(0, "127.0.0.1");
await once(receiver, "listening");
await page.goto("/settings");
await unfold(page, "Set the webhook");
await page.locator("[name=url]").fill(`http://127.0.0.1:${receiver.address().port}/`);
await press(page, "Save the webhook");
await press(page, "Send a test");
await refused(422);
await see(page.locator("#webhook"), "failing");
status = 200;
await press(page, "Send a test");
await see(page.locator("#webhook"), "Last sent");
await finish();
