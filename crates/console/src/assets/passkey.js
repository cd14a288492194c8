// Making a passkey, and signing with one. The gateway says what is signed; see `passkey.rs`.

/**
 * @typedef {object} SignRequest
 * @property {string} challenge
 * @property {string[]} passkeys
 * @property {UserVerificationRequirement} verification
 * @property {Record<string, string>} fields
 */

const ES256 = -7;

/** @param {string} text */
const decoded = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (byte) => byte.charCodeAt(0));
/** @param {ArrayBuffer | null} bytes */
const encoded = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes ?? []))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
/** @param {string[]} ids */
const listed = (ids) => ids.map((id) => ({ type: /** @type {const} */ ("public-key"), id: decoded(id) }));

/**
 * Gives the credential, or throws an error for the person to read.
 * @param {() => Promise<Credential | null>} ask
 */
async function credential(ask) {
  if (!window.PublicKeyCredential || /^[\d.]+$|^\[/.test(location.hostname)) {
    throw new Error("Passkeys need a host name. Open the console at localhost, or at its https address.");
  }
  try {
    return /** @type {PublicKeyCredential} */ (await ask());
  } catch (error) {
    const isKnown = error instanceof DOMException && error.name === "InvalidStateError";
    throw new Error(isKnown ? "This device has one of your passkeys already." : "The passkey was not used, so nothing was done.", { cause: error });
  }
}

/**
 * @param {FormData} fields
 * @param {SignRequest} request
 */
export async function sign(fields, request) {
  const publicKey = { challenge: decoded(request.challenge), allowCredentials: listed(request.passkeys), userVerification: request.verification };
  const { id, response } = await credential(() => navigator.credentials.get({ publicKey }));
  const { authenticatorData, clientDataJSON, signature } = /** @type {AuthenticatorAssertionResponse} */ (response);
  for (const [name, value] of Object.entries(request.fields)) fields.set(name, value);
  const assertion = { id, authenticatorData: encoded(authenticatorData), clientData: encoded(clientDataJSON), signature: encoded(signature) };
  fields.set("assertion", JSON.stringify(assertion));
}

/**
 * @param {FormData} fields
 * @param {{id: string, name: string, passkeys: string[]}} person
 */
export async function create(fields, person) {
  /** @type {PublicKeyCredentialCreationOptions} */
  const publicKey = {
    rp: { name: "sshledger" },
    user: { id: new TextEncoder().encode(person.id), name: person.name, displayName: person.name },
    // No attestation is asked for, so nothing signs this.
    challenge: crypto.getRandomValues(new Uint8Array(32)),
    pubKeyCredParams: [{ type: "public-key", alg: ES256 }],
    excludeCredentials: listed(person.passkeys),
    authenticatorSelection: { residentKey: "preferred", userVerification: "preferred" },
  };
  const { id, response } = await credential(() => navigator.credentials.create({ publicKey }));
  fields.set("passkey", id);
  fields.set("key", encoded(/** @type {AuthenticatorAttestationResponse} */ (response).getPublicKey()));
}

// The sign-in page has no other script that sends a form.
document.getElementById("passkey-sign-in")?.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || !target.form) return;
  const [form, fields] = [target.form, new FormData()];
  try {
    await sign(fields, (await (await fetch("/sign-in/passkey")).json()).sign);
    for (const [name, value] of fields) form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
    form.submit();
  } catch (error) {
    form.querySelector(".error")?.remove();
    form.append(Object.assign(document.createElement("p"), { className: "error", role: "alert", textContent: /** @type {Error} */ (error).message }));
  }
});
