// A form changes only what was edited.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { addHost, cli, env, fill, finish, press, refused, see, signIn, unfold } from "./stage.mjs";

const page = await signIn();
const DESCRIPTION = "Description, shown to agents";
const web = () => cli("connection", "show", "web")[0];

await page.goto("/connections/web");
await unfold(page, "Edit this connection");
cli("connection", "edit", "web", "--two-approvers", "--no-self-approval");
const strict = web();
await fill(page, { [DESCRIPTION]: "Serves the shop" });
await Promise.all([page.waitForEvent("load"), press(page, "Save")]);
assert.deepEqual(web(), { ...strict, description: "Serves the shop" });

await unfold(page, "Edit this connection");
cli("connection", "edit", "web", "--description", "Being replaced");
await fill(page, { [DESCRIPTION]: "Serves the new shop" });
await press(page, "Save");
await see(page, "someone has changed the description to “Being replaced”");
await refused(409);
assert.equal(web().description, "Being replaced");

// A person who was disabled meanwhile stays so.
cli("user", "add", "on-call", "--role", "approver", "--all-connections");
const onCall = () => cli("user", "list").find(({ name }) => name === "on-call");
await page.goto("/settings?person=on-call");
cli("user", "disable", "on-call");
await fill(page, { "And those with tags": "prod" });
await Promise.all([page.waitForEvent("load"), press(page, "Save the person")]);
assert.deepEqual(onCall().tags, ["prod"]);
assert(onCall().disabled);
await page.goto("/settings");
assert.equal(await page.locator("#people tr", { hasText: "admin" }).getByRole("button", { name: "Reset" }).count(), 0);

// A token outlasts a second Enter.
await unfold(page, "Add an agent");
await fill(page, { "Agent’s name": "reviewer" });
await page.keyboard.press("Enter");
const token = await page.locator("[data-once]").textContent();
await fill(page, { "Agent’s name": "reviewer" });
await page.keyboard.press("Enter");
await refused(409);
assert.equal(await page.locator("[data-once]").textContent(), token);

// A new key leaves the account and the sudo password.
addHost("own");
cli("connection", "edit", "own", "--personal");
const form = page.locator("form[action$=credentials]");
const account = form.getByLabel("Your account there");
async function storeKey() {
  await form.getByLabel("A private key").check();
  await form.locator("[name=key]").fill(readFileSync(env.USER_KEY, "utf8"));
  await Promise.all([page.waitForEvent("load"), press(form, "Store them")]);
}
await page.goto("/connections/own");
await account.fill("dev");
await form.getByLabel("Your sudo password").fill(env.HOST_PASSWORD);
await storeKey();
await unfold(page, "Change or forget them");
await storeKey();
await see(page.locator("#credentials"), "with a sudo password");
assert.equal(await account.inputValue(), "dev");

// A rule that was removed does not come back.
const [rule] = cli("rule", "add", "allow", "uptime");
await page.goto(`/rules?edit=${rule.id}`);
cli("rule", "remove", rule.id);
await press(page, "Save the rule");
await refused(409);
assert.deepEqual(cli("rule", "list"), []);

await page.goto("/connection/import");
await page.locator("[name=text]").fill("Host *.test\n User x");
await Promise.all([page.waitForResponse("/connection/import"), press(page, "Import")]);
await see(page, "it is a pattern");
assert.equal(await page.locator("[name=text]").inputValue(), "Host *.test\n User x");

// A second click on a link's page sends nothing, however slow the first answer is.
await page.context().clearCookies();
await page.goto(cli("user", "add", "release", "--role", "auditor")[0].url);
for (const needed of await page.locator("[type=password][required]").all()) await needed.fill("a long enough password");
const sent = await page.evaluate(() => {
  let count = 0;
  addEventListener("submit", (event) => (count += event.defaultPrevented ? 0 : 1));
  for (const _ of [1, 2]) document.querySelector("form").requestSubmit();
  return count;
});
assert.equal(sent, 1);
await page.getByRole("heading", { name: "Live" }).waitFor();
await finish();
