"""Verifies an sshledger log from docs/format.md alone.

    verify.py KEY_FILE CHECKPOINT_FILE EVENTS_FILE [RECEIPT...]

Prints one JSON object, and exits with 1 unless the log verifies.
"""

import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import cbor2
from blake3 import blake3
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

EPOCH_STARTED, ERASED = 1, 4
ERASABLE = range(16, 64)


class DamageError(Exception):
    """The log does not verify."""


def need(holds: object, otherwise: str) -> None:
    if not holds:
        raise DamageError(otherwise)


def leaf_hash(header: bytes) -> bytes:
    return sha256(b"\x00" + header).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def left_size(size: int) -> int:
    return 1 << ((size - 1).bit_length() - 1)


def root(leaves: Sequence[bytes]) -> bytes:
    if len(leaves) == 1:
        return leaves[0]
    split = left_size(len(leaves))
    return node_hash(root(leaves[:split]), root(leaves[split:]))


class Key:
    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.name, key_id, encoded = self.text.split("+", 2)
        typed = b64decode(encoded)
        self.id = sha256(self.name.encode() + b"\n" + typed).digest()[:4]
        need(typed[0] == 1 and self.id.hex() == key_id, "a verifier key is malformed")
        self.public = typed[1:]

    def signed_text(self, note: str) -> str | None:
        text, _, signatures = note.rpartition("\n\n")
        for line in signatures.splitlines():
            _, name, encoded = line.split(" ")
            signature = b64decode(encoded)
            if name == self.name and signature[:4] == self.id:
                try:
                    Ed25519PublicKey.from_public_bytes(self.public).verify(signature[4:], f"{text}\n".encode())
                except InvalidSignature:
                    return None
                return f"{text}\n"
        return None


@dataclass
class Epoch:
    key: Key
    first: int
    vouched_for: bool
    leaves: list[bytes] = field(default_factory=list)

    def statement(self, size: int) -> str | None:
        """The three lines of a checkpoint of this size."""
        if not 0 < size <= len(self.leaves):
            return None
        return f"{self.key.name}\n{size}\n{b64encode(root(self.leaves[:size])).decode()}\n"


def start_epoch(epochs: list[Epoch], seq: int, body: dict[str, Any]) -> Epoch:
    key = Key(body["key"])
    need(body["format"] in (1, 2), f"event {seq}: unknown format")
    need(key.name == body["origin"], f"event {seq}: the key is for another origin")
    need(all(epoch.key.name != key.name for epoch in epochs), f"event {seq}: the origin is not new")
    if not epochs:
        return Epoch(key, seq, vouched_for=False)
    old, previous = epochs[-1], body["previous"]
    need(previous["kept"] == old.statement(len(old.leaves)), f"event {seq}: it cites another epoch")
    handover = f"sshledger handover\n{key.text}\n{previous['kept']}"
    handed_over = old.key.signed_text(previous.get("handover") or "") == handover
    return Epoch(key, seq, vouched_for=key.public == old.key.public or handed_over)


def sets_clock_back(kind: int, body: dict[str, Any] | None) -> bool:
    return kind == EPOCH_STARTED and ((body or {}).get("previous") or {}).get("cause") == "clock"


def verify(trusted: Key, note: str, events: Iterable[dict[str, Any]], receipts: Sequence[str]) -> dict[str, int]:
    epochs: list[Epoch] = []
    chains: dict[int, int] = {}
    bodiless: list[int] = []
    erased: list[range] = []
    count = clock = lost = 0
    for seq, event in enumerate(events):
        stored = b64decode(event["header"])
        header = cbor2.loads(stored)
        own_seq, time, kind, call, previous, last = header[:6]
        need(own_seq == seq, f"event {seq}: it is missing or out of place")
        body = None
        if event["body"] is None:
            need(kind in ERASABLE, f"event {seq}: its body is missing")
            bodiless.append(seq)
        else:
            encoded = b64decode(event["body"])
            need(blake3(b64decode(event["salt"]) + encoded).digest() == header[-1], f"event {seq}: its body changed")
            body = cbor2.loads(encoded)
            if kind == EPOCH_STARTED:
                epochs.append(start_epoch(epochs, seq, body))
                lost += (body.get("previous") or {}).get("lost", 0)
            elif kind == ERASED:
                erased += [range(first, end + 1) for first, end in body["ranges"] if end < seq]
        need(time >= clock or sets_clock_back(kind, body), f"event {seq}: time runs backwards")
        count, clock = seq + 1, time

        if call is not None:
            need(chains.pop(call, None) == previous, f"event {seq}: its chain is broken")
            if not last:
                chains[call] = seq
        need(epochs, "event 0: it starts no epoch")
        epochs[-1].leaves.append(leaf_hash(stored))

    for seq in bodiless:
        need(any(seq in span for span in erased), f"event {seq}: its body is missing")
    size = int(note.split("\n")[1])
    signers = [epoch for epoch in epochs if epoch.key.signed_text(note)]
    need(signers, "the checkpoint is not signed with the log's key")
    need(signers[0].key.signed_text(note) == signers[0].statement(size), "the events are not the signed ones")
    for epoch in reversed(epochs):
        if epoch.key.public == trusted.public:
            break
        need(epoch.vouched_for, "the trusted key does not vouch for the log's")
    for receipt in receipts:
        pinned, _, encoded_root = receipt.partition(":")
        statements = [epoch.statement(int(pinned)) or "" for epoch in epochs]
        need(any(text.endswith(f"\n{encoded_root}\n") for text in statements), "the log does not extend a receipt")
    unsigned = count - signers[0].first - size
    return {"events": count, "erasedBodies": len(bodiless), "unsignedEvents": unsigned, "lostEvents": lost}


def main(key_file: str, checkpoint_file: str, events_file: str, *receipts: str) -> int:
    try:
        with Path(events_file).open(encoding="utf-8") as lines:
            key, note = (Path(file).read_text(encoding="utf-8") for file in (key_file, checkpoint_file))
            found = verify(Key(key), note, map(json.loads, lines), receipts)
    except (DamageError, cbor2.CBORDecodeError, ValueError, LookupError, TypeError) as damage:
        print(json.dumps({"ok": False, "damage": str(damage)}))
        return 1
    print(json.dumps({"ok": True, **found}))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
