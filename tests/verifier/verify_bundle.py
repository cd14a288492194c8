"""Verifies an sshledger bundle from docs/format.md alone.

    verify_bundle.py KEY_FILE BUNDLE_FILE

Prints one JSON object, and exits with 1 unless the bundle verifies.
"""

import json
import sys
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import dropwhile
from math import inf
from pathlib import Path
from typing import Any

import cbor2
from blake3 import blake3
from verify import (
    EPOCH_STARTED,
    ERASABLE,
    ERASED,
    DamageError,
    Epoch,
    Key,
    leaf_hash,
    left_size,
    need,
    node_hash,
    sets_clock_back,
    start_epoch,
)

MAGIC = b"sshledger bundle 1\n"
REQUESTED, START_JOB = 16, 11


@dataclass
class PrunedEpoch(Epoch):
    """An epoch of which only some subtrees are known, each by its first leaf and its size."""

    subtrees: dict[tuple[int, int], bytes] = field(default_factory=dict)
    size: int = 0

    def add(self, count: int, root: bytes) -> None:
        need(self.size % count == 0 and len(root) == 32, "a subtree is out of place")
        self.subtrees[self.size, count] = root
        self.size += count

    def root(self, first: int, count: int) -> bytes:
        if count == 1 or (first, count) in self.subtrees:
            return self.subtrees[first, count]
        left = left_size(count)
        return node_hash(self.root(first, left), self.root(first + left, count - left))

    def statement(self, size: int | None = None) -> str:
        """Only the whole tree can be stated."""
        return f"{self.key.name}\n{self.size}\n{b64encode(self.root(0, self.size)).decode()}\n"


@dataclass
class Event:
    header: list[Any]
    chosen: bool
    body: dict[str, Any] | None


def records(data: bytes) -> Iterator[tuple[str, bytes]]:
    need(data.startswith(MAGIC), "it is not a bundle")
    at = len(MAGIC)
    while at < len(data):
        end = at + 5 + int.from_bytes(data[at + 1 : at + 5], "big")
        need(end <= len(data), "a record is cut short")
        yield chr(data[at]), data[at + 5 : end]
        at = end


def read_tree(pieces: list[tuple[str, bytes]]) -> tuple[list[Any], list[Event]]:
    """The epochs, and the events that are shown."""
    epochs: list[Any] = []
    events: list[Event] = []
    seq = 0
    while pieces:
        tag, payload = pieces.pop(0)
        if tag == "T":
            epochs[-1].add(1 << payload[0], payload[1:])
            seq += 1 << payload[0]
            continue
        need(tag in "EH", "a record is out of place")
        event = Event(cbor2.loads(payload), tag == "E", None)
        need(event.header[0] == seq, f"event {seq}: it is missing or out of place")
        if pieces and pieces[0][0] == "B":
            salted = pieces.pop(0)[1]
            need(blake3(salted).digest() == event.header[-1], f"event {seq}: its body changed")
            event.body = cbor2.loads(salted[16:])
        in_order = not events or events[-1].header[1] <= event.header[1]
        need(in_order or sets_clock_back(event.header[2], event.body), f"event {seq}: time runs backwards")
        if event.header[2] == EPOCH_STARTED:
            started = start_epoch(epochs, seq, event.body or {})
            epochs.append(PrunedEpoch(started.key, seq, started.vouched_for))
        epochs[-1].add(1, leaf_hash(payload))
        events.append(event)
        seq += 1
    need(events[-1].header[0] == seq - 1, "it does not end with an event")
    return epochs, events


def microseconds(text: str | None, otherwise: float) -> float:
    if text is None:
        return otherwise
    return (datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def check_selection(selection: dict[str, Any], events: list[Event]) -> set[int]:
    """Checks that the chosen events are the ones asked for, and gives their calls."""
    calls, connections = ({int(one, 16) for one in selection[name]} for name in ("calls", "connections"))
    since, until = microseconds(selection["since"], -inf), microseconds(selection["until"], inf)
    headers = [event.header for event in events]
    jobs = {
        one[3]: one[12] for one in headers if None not in (one[3], one[12]) and one[4] is None and one[2] != REQUESTED
    }

    def picked(header: list[Any]) -> bool:
        if calls:
            return header[3] in calls
        return since <= header[1] < until and (not connections or header[6] in connections)

    wanted = {jobs.get(header[3], header[3]) for header in headers if header[3] is not None and picked(header)}
    need(calls <= wanted, "a call is absent")
    chains: dict[int, list[Any]] = {}
    before = headers[0]
    hidden_end = 0
    for event in events:
        header = event.header
        seq, time, kind, call, previous, last = header[:6]
        if seq > before[0] + 1:
            are_early = time < since and not sets_clock_back(kind, event.body)
            need(calls or are_early or before[1] >= until, f"event {seq}: events before it may be in the period")
            starting = [one for one in chains.values() if one[9] == START_JOB and one[3] not in jobs]
            need(not starting, f"event {seq}: events before it may begin a job")
            hidden_end = seq
        before = header
        owner = header[12] if call is None else jobs.get(call, call)
        need(event.chosen == (picked(header) or owner in wanted), f"event {seq}: it is not chosen as selected")
        if not event.chosen:
            need(event.body is None or (call is None and kind not in ERASABLE), f"event {seq}: it is another call's")
        elif call is not None:
            need(chains.pop(call, [None])[0] == previous, f"event {seq}: its chain is broken")
            if not last:
                chains[call] = header
    need(all(latest[0] >= hidden_end for latest in chains.values()), "an open chain may go on among hidden events")
    return wanted


def verify(trusted: Key, data: bytes) -> dict[str, int]:
    (first_tag, claim), (second_tag, checkpoint), *pieces = records(data)
    need((first_tag, second_tag) == ("S", "C"), "it does not begin with a selection and a checkpoint")
    need(sha256(claim[32:]).digest() == claim[:32], "the selection changed")
    epochs, events = read_tree(list(dropwhile(lambda record: record[0] == "W", pieces)))
    note = checkpoint.decode()
    need(note.count("\n") == 5 and note.endswith("\n"), "the checkpoint has more than its one signature")
    need(epochs[-1].key.signed_text(note) == epochs[-1].statement(), "the events are not the signed ones")
    for epoch in reversed(epochs):
        if epoch.key.public == trusted.public:
            break
        need(epoch.vouched_for, "the trusted key does not vouch for the log's")

    calls = check_selection(json.loads(claim[32:]), events)
    erasures = [(event.header[0], event.body) for event in events if event.body and event.header[2] == ERASED]
    erased = [range(first, end + 1) for seq, body in erasures for first, end in body["ranges"] if end < seq]
    bodiless = [event.header for event in events if event.chosen and event.body is None]
    for seq, _, kind, *_ in bodiless:
        need(kind in ERASABLE and any(seq in span for span in erased), f"event {seq}: its body is missing")
    return {"events": sum(event.chosen for event in events), "erasedBodies": len(bodiless), "calls": len(calls)}


def main(key_file: str, bundle_file: str) -> int:
    try:
        found = verify(Key(Path(key_file).read_text(encoding="utf-8")), Path(bundle_file).read_bytes())
    except (DamageError, cbor2.CBORDecodeError, ValueError, LookupError, TypeError) as damage:
        print(json.dumps({"ok": False, "damage": str(damage)}))
        return 1
    print(json.dumps({"ok": True, **found}))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
