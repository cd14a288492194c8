// A client's link leads through the provider to the consent page, and on to the client.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { agent, approve, cli, env, fill, finish, inspect, newPage, press, see, unfold } from "./stage.mjs";

const client = createServer((_, response) => response.end("Connected")).listen(0, "127.0.0.1");
await once(client, "listening");
const redirect_uri = `http://127.0.0.1:${client.address().port}/back`;
const post = async (path, body) => (await fetch(`${env.SSHLEDGER_URL}${path}`, { method: "POST", body })).json();
const { client_id } = await post("/oauth/register", JSON.stringify({ client_name: "Editor", redirect_uris: [redirect_uri] }));
const code_verifier = "v".repeat(43);
const code_challenge = createHash("sha256").update(code_verifier).digest("base64url");
const query = new URLSearchParams({ response_type: "code", client_id, redirect_uri, code_challenge, code_challenge_method: "S256" });

const page = await newPage();
await page.goto(`${env.SSHLEDGER_URL.replace("localhost", "127.0.0.1")}/oauth/authorize?${query}`);
await inspect(page, "sign-in-with-sso");
await page.getByRole("link", { name: "Sign in with single sign-on" }).click();
await fill(page, { Account: "id-ops" });
await press(page, "Go");
await see(page, `The token will go to 127.0.0.1:${client.address().port}`);
await inspect(page, "consent");
await page.getByLabel("Let it work without a work session").check();
await press(page, "Allow");
await see(page, "Connected");

const code = new URL(page.url()).searchParams.get("code");
const tokens = await post("/oauth/token", new URLSearchParams({ grant_type: "authorization_code", client_id, code, code_verifier }));
const bot = await agent(tokens.access_token);
const call = await bot.exec("echo in");
await page.goto("/");
await approve(page, call);
assert.equal((await bot.outcome(call)).stdout, "in\n");

await page.goto("/settings");
await see(page, "ops-editor");
await unfold(page, "Set the provider");
await fill(page, { "Groups, one on each line": "ops=admin\naudit=auditor" });
await press(page, "Save the provider");
await see(page, "audit=auditor");
await page.locator("#sso").getByRole("button", { name: /^Test/ }).click();
await see(page, "knows the gateway");
await inspect(page, "settings-with-sso");
assert.deepEqual(cli("sso", "show")[0].groups, ["ops=admin", "audit=auditor"]);
await finish();
