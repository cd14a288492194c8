// Every page with data in it: its forms, its accessibility, and what each role is shown.

import assert from "node:assert/strict";
import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { agent, approve, cardOf, cli, env, fill, finish, inspect, press, ready, refused, see, signIn, unfold, until } from "./stage.mjs";

const [page, bot] = [await signIn(), await agent()];
const task = { sessionLabel: "Release 2.14 to production" };

await page.goto("/connection/import");
const [user, port] = env.HOST_ADDRESS.match(/(.*)@.*:(\d+)/).slice(1);
await page.locator("[name=text]").fill(`Host web-2 \r\n HostName 127.0.0.1\r\n Port ${port}\r\n User ${user}\r\nHost *.test\r\n User x`);
await page.getByLabel("A private key").check();
await page.locator("[name=key]").fill(readFileSync(env.USER_KEY, "utf8"));
await press(page, "Import");
await see(page, "it is a pattern");
await inspect(page, "import");
cli("connection", "trust", "web-2", "--fingerprint", env.HOST_FINGERPRINT);

await page.goto("/connections/web");
await page.getByLabel("The password that sudo asks for").fill(env.HOST_PASSWORD);
await press(page, "Store it");
await see(page, "With a stored password");
await unfold(page, "Edit this connection");
await fill(page, { Tags: "prod, Web", "Description, shown to agents": "Serves the shop" });
await press(page, "Save");
await see(page.locator("#facts"), "prod, web");
assert.equal(cli("connection", "show", "web")[0].login, "key");

await page.goto("/rules");
await press(page, "Add the read-only preset");
await page.locator("#rules table").waitFor();
for (const command of ["uname -s", "df -h /", "ls /missing"]) await bot.exec(command, task);
await fill(page, { Pattern: "df *" });
await page.locator("[name=effect]").selectOption("deny");
await press(page, "Try it on the past");
await see(page, "It would have changed 1 of the latest 3 decisions");
await press(page, "Add the rule");
await page.getByRole("row", { name: "df *" }).getByRole("link", { name: "Edit" }).click();
await see(page, "Change the rule");
await fill(page, { Pattern: "crontab *" });
await press(page, "Save the rule");
await page.waitForURL("/rules");
assert.deepEqual(cli("rule", "list").slice(1).map(({ effect, pattern }) => `${effect} ${pattern}`), ["deny crontab *"]);
await bot.exec("crontab -r", task);

// A script is kept approved, and then changes.
await page.goto("/");
async function script(content) {
  writeFileSync(`${env.HOST_HOME}/deploy.sh`, content);
  return bot.call("execute_file", { server_id: "web", path: `${env.HOST_HOME}/deploy.sh`, interpreter: "/bin/sh", content, purpose: "Run the reviewed release steps" });
}
const steps = "set -e\nprintf '\\033[1mRelease 2.14\\033[0m\\n\\033[32mok\\033[0m  migrations\\n'\necho 'cache is cold' >&2\n";
const reviewed = await script(steps);
await ready(page, reviewed);
await page.keyboard.press("t");
await approve(page, reviewed, "Enter");
await bot.outcome(reviewed);
const group = await bot.call("execute_command_multi_server", { server_ids: ["web", "web-2"], command: "touch maintenance.flag", purpose: "Drain both hosts before the release" });
await ready(page, group);
writeFileSync(`${env.HOST_HOME}/app.conf`, "workers = 4\nport = 8080\n");
chmodSync(`${env.HOST_HOME}/app.conf`, 0o666);
const risky = await bot.exec("rm -rf /var/cache/shop/*", { sudo: true, allowDestructive: true, reason: "The cache still holds pages of the old release", ...task });
const write = await bot.onWeb("write_file", { path: "app.conf", content: "workers = 8\nport = 8080\n", reason: "Raise the worker count", ...task });
const changed = await script(`${steps}echo warming the cache\n`);
const [job, watch] = [await bot.onWeb("start_job", { command: "echo indexing; sleep 313" }), await bot.exec(`sh deploy.sh; sleep 314`, task)];
assert.equal(job.state, "running");
cli("approve", watch.callId);
await see(cardOf(page, write).locator(".listing .ok"), "+workers = 8");
await see(cardOf(page, changed).locator(".listing .ok"), "+echo warming the cache");
assert.equal(await cardOf(page, risky).getAttribute("data-risk"), "danger");
await see(page.locator("#running call-output"), "warming the cache");
await inspect(page, "live");
await approve(page, group);
assert.equal((await bot.outcome(group)).status, "done");

await page.goto("/sessions");
await unfold(page, "Open a work session");
await fill(page, { "Description or ticket": "OPS-412: release", Connections: "web" });
await press(page, "Open");
await see(page.locator("#work-sessions"), "OPS-412");
await see(page, task.sessionLabel);
await inspect(page, "sessions");
await press(page, "Close");
await see(page.locator("#work-sessions"), "closed");

await page.goto("/rules");
await fill(page, { Command: "crontab -l" });
await press(page, "Try the command");
await see(page.locator("#trial"), "Denied");
await inspect(page, "rules");
await press(page, "Revoke");
await see(page, "No standing approvals");

await page.goto("/evidence");
await press(page, "Verify the whole log");
await see(page, "The log agrees with itself.");
await page.goto("/access");
await see(page, "change it, add agents");
await inspect(page, "access");
await page.goto("/review");
await see(page, "No one has reviewed");
await inspect(page, "review");
await fill(page, { Note: "All as planned" });
await press(page, "Sign off what is shown");
await see(page, "There are no exceptions");
await page.goto("/evidence");
await unfold(page, "Place a hold");
await fill(page, { "Reason, which stays in the log for good": "Incident review", Connection: "web" });
await press(page, "Place the hold");
await see(page.locator("#holds"), "Incident review");
await see(page.locator("#changes"), "add hold Incident review");
await inspect(page, "evidence");
await press(page, "Release");
await see(page, "No holds");

await page.goto(`/calls/${reviewed.callId}`);
await see(page.locator("call-output .stderr"), "cache is cold");
await see(page.locator(".listing"), "set -e");
await inspect(page, "call");
const [bundle] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Download the bundle" }).click()]);
assert(cli("verify", "--from", await bundle.path(), "--key", cli("key")[0].key)[0].ok);

await page.goto("/settings");
await fill(page, { transferMaxBytes: "1" });
await page.keyboard.press("Enter");
await see(page, "must be from 1 MiB");
await refused(422);
await fill(page, { transferMaxBytes: "2gib" });
await page.keyboard.press("Enter");
await until("it is set", () => cli("settings", "get", "transferMaxBytes")[0].value === 2 ** 31);
await unfold(page, "Add a person");
await fill(page, { "Person’s name": "on-call", "Their connections": "web-2" });
await press(page, "Add the person");
const approver = await signIn(await page.locator("#link").textContent());
await inspect(page, "settings");

for (const name of ["history", "jobs", "connections", "account"]) {
  await page.goto(`/${name}`);
  await inspect(page, name);
}
await page.goto("/jobs");
await press(page, "Cancel job");
await see(page.locator("#jobs"), "cancelled");
cli("stop", watch.callId);

// Paging visits each call once.
for (let count = 0; count < 50; count++) await bot.call("list_connections", {});
const rows = () => page.locator("tbody tr").evaluateAll((all) => all.map(({ id }) => id.slice(4)));
await page.goto("/history");
const newest = await rows();
await page.getByRole("link", { name: "Older" }).click();
await page.waitForURL(/before/);
assert.deepEqual([...newest, ...(await rows())], cli("history").map(({ callId }) => callId));

// An approver of another host learns nothing of this one, and an auditor gets no button.
for (const path of ["/", "/history", "/sessions", "/jobs", "/connections", "/settings"]) {
  await approver.goto(path);
  assert.doesNotMatch(await approver.locator("main").textContent(), /rm -rf|deploy\.sh|indexing|Release 2|the shop/, path);
}
assert.equal(await approver.locator("#waiting-count").isVisible(), false);
for (const path of ["", "/output", "/download/stdout"]) assert.equal((await approver.request.get(`/calls/${reviewed.callId}${path}`)).status(), 404);
const auditor = await signIn(cli("user", "add", "audit", "--role", "auditor")[0].url);
await cardOf(auditor, risky).waitFor();
assert.equal(await auditor.locator("main form").count(), 0);
await finish();
