// The official TypeScript SDK, given nothing but the URL. See tests/gateway/oauth.rs.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { SSHLEDGER_URL, NODE_PACKAGES } = process.env;
const load = createRequire(`${NODE_PACKAGES}/`);
const first = process.argv[2] === "initialize";
const modules = first ? ["sdk/client/index.js", "sdk/client/streamableHttp.js"] : ["client"];
const sdk = Object.assign({}, ...modules.map((name) => load(`@modelcontextprotocol/${name}`)));
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const say = (fields) => console.log(JSON.stringify(fields));

const [kept, redirectUrl] = [{}, "http://127.0.0.1:1/callback"];
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl], grant_types: ["authorization_code", "refresh_token"] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  invalidateCredentials: (what) => delete kept[what],
  redirectToAuthorization: (url) => say({ open: url }),
};
const newTransport = () => new sdk.StreamableHTTPClientTransport(new URL(`${SSHLEDGER_URL}/mcp`), { authProvider });
const newClient = () => new sdk.Client({ name: "typescript", version: "1" }, first ? {} : { versionNegotiation: { mode: "auto" } });

const refused = newTransport();
await newClient().connect(refused).catch((error) => kept.verifier || Promise.reject(error));
const { searchParams } = new URL((await lines.next()).value);
await refused.finishAuth(first ? searchParams.get("code") : searchParams);
const client = newClient();
await client.connect(newTransport());
say({ connected: true });
for await (const line of lines) {
  const order = JSON.parse(line);
  const atOnce = order.name === "list_connections" ? 4 : 1;
  say((await Promise.all(Array.from({ length: atOnce }, () => client.callTool(order))))[0].structuredContent);
}
