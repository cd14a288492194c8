// A real OpenID Connect provider on loopback. It prints its issuer, and reads its accounts anew for each request from the
// JSON file that is its first argument. That file's `forged` has claims to put into each ID token.
import { createSign, generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { pathToFileURL } from "node:url";

const [file, redirect] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(`${process.env.PROVIDER_PACKAGE}/lib/index.js`));
const settings = () => JSON.parse(readFileSync(file, "utf8"));
const [key, otherKey] = [0, 1].map(() => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey);

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const provider = new Provider(issuer, {
  clients: [{ client_id: "gateway", client_secret: "a secret+/:%", redirect_uris: [redirect], grant_types: ["authorization_code", "refresh_token"] }],
  jwks: { keys: [key.export({ format: "jwk" })] },
  claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  findAccount(_, sub) {
    const account = settings().accounts[sub] ?? undefined;
    return account && { accountId: sub, claims: () => ({ sub, ...account }) };
  },
});

function forge(token, { withOtherKey, ...claims }) {
  const [header, payload] = token.split(".");
  const changed = { ...JSON.parse(Buffer.from(payload, "base64url")), ...claims };
  const signed = `${header}.${Buffer.from(JSON.stringify(changed)).toString("base64url")}`;
  return `${signed}.${createSign("SHA256").update(signed).sign(withOtherKey ? otherKey : key, "base64url")}`;
}

provider.use(async (context, next) => {
  const { forged, down } = settings();
  if (down) return void (context.status = 503);
  if (!context.path.startsWith("/interaction/")) {
    await next();
    if (forged && context.body?.id_token) context.body = { ...context.body, id_token: forge(context.body.id_token, forged) };
    return;
  }
  const { session, params } = await provider.interactionDetails(context.req, context.res);
  const accountId = session?.accountId ?? context.query.account;
  if (!accountId) return void (context.body = '<link rel=icon href="data:,"><form><label>Account <input name=account></label><button>Go</button></form>');
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  context.redirect(await provider.interactionResult(context.req, context.res, { login: { accountId }, consent: { grantId: await grant.save() } }));
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
process.stdin.on("end", () => process.exit(0)).resume();
