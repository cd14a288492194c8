"""Verifies a log's signed approvals and its cosignatures from docs/format.md alone.

    verify_signatures.py KEY_FILE CHECKPOINT_FILE EVENTS_FILE SIGNERS_FILE [WITNESS_KEY...]

It knows Ed25519 keys and passkeys, and signers without options.
Prints one JSON object, and exits with 1 unless all holds.
"""

import json
import sys
from base64 import b64decode, urlsafe_b64encode
from datetime import datetime
from hashlib import sha256, sha512
from io import BytesIO
from pathlib import Path
from typing import Any

import cbor2
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from verify import EPOCH_STARTED, DamageError, Key, leaf_hash, need, node_hash, verify

REQUESTED, DECIDED, APPROVED, ENDORSED = 16, 17, 18, 54
NAMESPACE = b"sshledger-approval"
LONGEST_TEXT = 1000


def string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def take(source: BytesIO) -> bytes:
    return source.read(int.from_bytes(source.read(4)))


def check_passkey(key: BytesIO, signature: BytesIO, signed: bytes) -> None:
    _, point, site = take(key), take(key), take(key)
    numbers, flags_and_counter = BytesIO(take(signature)), signature.read(5)
    origin, client_data, extensions = take(signature), take(signature), take(signature)
    challenge = urlsafe_b64encode(signed).rstrip(b"=")
    start = b'{"type":"webauthn.get","challenge":"%b","origin":"%b"' % (challenge, origin)
    need(client_data.startswith(start), "the passkey signed something else")
    need(flags_and_counter[0] & 1, "the passkey was not touched")
    der = utils.encode_dss_signature(int.from_bytes(take(numbers)), int.from_bytes(take(numbers)))
    message = sha256(site).digest() + flags_and_counter + extensions + sha256(client_data).digest()
    ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point).verify(der, message, ec.ECDSA(SHA256()))


def signer_of(statement: str, armored: str) -> tuple[str, bytes]:
    """The kind of the signature, and the key that made it."""
    blob = BytesIO(b64decode("".join(armored.splitlines()[1:-1])))
    need(blob.read(10) == b"SSHSIG\0\0\0\1", "it is no SSH signature")
    public, namespace, reserved, hash_name, signature = (take(blob) for _ in range(5))
    need((namespace, hash_name) == (NAMESPACE, b"sha512"), "it was signed for another purpose")
    signed = b"SSHSIG" + b"".join(map(string, (namespace, reserved, hash_name, sha512(statement.encode()).digest())))
    key, fields = BytesIO(public), BytesIO(signature)
    algorithms = take(key), take(fields)
    if algorithms == (b"ssh-ed25519", b"ssh-ed25519"):
        Ed25519PublicKey.from_public_bytes(take(key)).verify(take(fields), signed)
        return "ssh", public
    need(algorithms[1] == b"webauthn-sk-ecdsa-sha2-nistp256@openssh.com", "its algorithm is unknown here")
    check_passkey(key, fields, signed)
    return "passkey", public


def quoted(text: str) -> str:
    return json.dumps(text) if len(text.encode()) <= LONGEST_TEXT else f"sha256:{sha256(text.encode()).hexdigest()}"


def check_statement(signed: dict[str, Any], header: list[Any], call: dict[int, Any], origins: list[str]) -> None:
    head, _, body = signed["statement"].partition("\n\n")
    first, origin, decision, expires = head.split("\n")
    need((first, decision) == ("sshledger approval 1", "decision approve"), "it is no approval")
    need(origin.removeprefix("origin ") in origins, "it is for another log")
    need(header[1] // 10**6 <= datetime.fromisoformat(expires.removeprefix("expires ")).timestamp(), "it had expired")
    call_id = f"{header[3]:016x}"
    if part := signed.get("part"):
        root = leaf_hash(part.encode())
        for sibling in signed["path"]:
            left, right = (bytes.fromhex(sibling[side]) if side in sibling else root for side in ("left", "right"))
            root = node_hash(left, right)
        need(body.endswith(f"\nparts sha256:{root.hex()}\n"), "it is for other calls")
    request, target = call[REQUESTED], call[DECIDED]["target"]
    action = request["action"]
    lines = [f"call {call_id}", f"host {quoted(target['host'])}", f"port {target['port']}"]
    lines += [f"account {quoted(target['user'])}", f"request {request['digest']}"]
    lines += [f"{name} {quoted(action[name])}" for name in ("command", "cwd") if action.get(name)]
    lines += [f"env {quoted(name)}" for name in action.get("env", [])]
    if action["type"] != "cancel_job":
        lines.append(f"sudo {'yes' if request.get('elevates') or action.get('sudo') else 'no'}")
    if (content := action.get("content", action.get("data"))) is not None:
        lines.append(f"content sha256:{sha256(content.encode()).hexdigest()}")
    for line in lines:
        need(line in (part or body).split("\n"), f"the log has `{line}`, which was not signed")


def check_approvals(events: list[dict[str, Any]], signers: set[tuple[str, bytes]]) -> dict[str, Any]:
    calls: dict[int, dict[int, Any]] = {}
    origins: list[str] = []
    found: dict[str, Any] = {"ssh": 0, "passkey": 0, "unproven": []}
    for event in (event for event in events if event["body"] is not None):
        header, body = (cbor2.loads(b64decode(event[part])) for part in ("header", "body"))
        if header[2] == EPOCH_STARTED:
            origins.append(body["origin"])
        elif header[2] in (REQUESTED, DECIDED):
            calls.setdefault(header[3], {})[header[2]] = body
        elif header[2] in (APPROVED, ENDORSED):
            try:
                need(signed := body.get("signed"), "it is not signed")
                kind, key = signer_of(signed["statement"], signed["signature"])
                need((body.get("person"), key) in signers, "its key is not that person's")
                check_statement(signed, header, calls[header[3]], origins)
                found[kind] += 1
            except (DamageError, InvalidSignature):
                found["unproven"].append(header[0])
    return found


def cosigned_at(note: str, witness: str) -> int:
    name, _, encoded = witness.strip().split("+", 2)
    typed = b64decode(encoded)
    need(typed[0] == 4, "that witness's algorithm is unknown here")
    text, _, lines = note.rpartition("\n\n")
    for _, signer, line in (line.split(" ") for line in lines.splitlines()):
        signature = b64decode(line)
        if signer == name and signature[:4] == sha256(name.encode() + b"\n" + typed).digest()[:4]:
            time = int.from_bytes(signature[4:12])
            message = f"cosignature/v1\ntime {time}\n{text}\n"
            Ed25519PublicKey.from_public_bytes(typed[1:]).verify(signature[12:], message.encode())
            return time
    raise DamageError(f"{name} has not cosigned the checkpoint")


def main(key_file: str, checkpoint_file: str, events_file: str, signers_file: str, *witnesses: str) -> int:
    key, note, lines, signers = (
        Path(file).read_text(encoding="utf-8") for file in (key_file, checkpoint_file, events_file, signers_file)
    )
    try:
        events = [json.loads(line) for line in lines.splitlines()]
        verify(Key(key), note, events, [])
        found = check_approvals(
            events, {(words[0], b64decode(words[2])) for words in map(str.split, signers.splitlines())}
        )
        found["cosignedAt"] = [cosigned_at(note, witness) for witness in witnesses]
    except (DamageError, InvalidSignature, ValueError, LookupError, TypeError) as damage:
        print(json.dumps({"ok": False, "damage": str(damage)}))
        return 1
    print(json.dumps({"ok": not found["unproven"], **found}))
    return 1 if found["unproven"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
