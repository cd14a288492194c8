// Finding calls and changes, under awkward names.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { addHost, agent, cli, fill, finish, inspect, press, refused, see, signIn, unfold } from "./stage.mjs";

const LONG = "payments_reconciliation_primary_eu_central_1_availability_zone_b";
for (const name of ["test", "new", LONG]) addHost(name, "--mode", "auto");
const [page, bot] = [await signIn(), await agent(cli("agent", "add", LONG)[0].token)];
const run = async (connection, command) => bot.outcome(await bot.exec(command, { connection, waitSec: 5 }));
const [kept, secret] = [await run("test", "echo kept; exit 3"), await run("new", "echo private")];
await run(LONG, "echo =1+1");
await bot.onWeb("start_job", { connection: LONG, command: "true" });

for (const name of ["test", "new"]) {
  await page.goto(`/connections/${name}`);
  await page.getByRole("heading", { name, level: 1 }).waitFor();
}
cli("rule", "add", "deny", "reboot", "--connection", LONG, "--agent", LONG);
cli("user", "add", LONG, "--role", "member", "--connection", LONG);
for (const name of ["history", "jobs", "sessions", "connections", "rules", "evidence", "settings"]) {
  await page.goto(`/${name}`);
  await inspect(page, `long-${name}`);
}

cli("connection", "remove", "test");
await page.goto("/history");
await see(page.locator("#matches"), "4 calls");
assert.match(await page.locator("#calls td time").first().textContent(), / JST$/);
async function finds(set) {
  await page.goto("/history");
  await unfold(page, "More filters");
  await set();
  await Promise.all([page.waitForEvent("load"), press(page, "Filter")]);
  assert.equal(await page.locator("#matches").textContent(), "1 call");
  await page.locator(`#row-${kept.callId}`).waitFor();
}
await finds(() => fill(page, { Search: ` ${kept.callId} ` }));
await finds(() => page.locator("[name=connection]").selectOption("test"));
await finds(() => fill(page, { "Exit code": "3", Command: "ECHO" }));
const [sheet] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Export as CSV" }).click()]);
assert.deepEqual(readFileSync(await sheet.path(), "utf8").split("\n").map((line) => line.split(",")[0]), ["callId", kept.callId, ""]);

const REASON = "Reason, which stays in the log for good";
await page.goto(`/calls/${kept.callId}`);
await unfold(page, "Hold this call");
await fill(page.locator("#hold"), { [REASON]: "Incident review" });
await press(page, "Place the hold");
await see(page, "Held by admin: Incident review");
assert.equal(await page.locator("#erase").count(), 0);
await page.goto(`/calls/${secret.callId}`);
await unfold(page, "Erase this call");
await fill(page.locator("#erase"), { [REASON]: "A customer asked" });
await press(page, "Erase");
await page.locator("#retention").waitFor({ state: "detached" });
assert.equal(await page.getByText("private").count(), 0);

await page.goto("/evidence");
await fill(page, { Search: "REBOOT" });
await Promise.all([page.waitForEvent("load"), press(page, "Filter")]);
assert.equal(await page.locator("#changes tbody tr").count(), 1);

await page.goto("/no/such/page");
await refused(404);
await see(page, "There is no page at this address");
await finish();
