"""Writes each target's first inputs and its dictionary, from the fixture and the project's own lists.

seeds.py SSHLEDGER DIRECTORY
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
FIXTURE = ROOT / "tests/fixtures/format-1/whole.bundle"
MAGIC = b"sshledger bundle 1\n"

SHELL_SYNTAX = r"""$( ${ $(( )) <( >( <<< <<- <<E <<'E' && || |& ;; 2>&1 >/dev/null &> >| $' $" ~/ ../ /** $HOME $?
    {a,b} [a-z] [[ ]] () \' if then else fi for in do done while case esac function time coproc"""

Inputs = tuple[Iterable[bytes], Iterable[bytes]]


def ask(*arguments: str) -> bytes:
    return subprocess.run([sys.argv[1], "--from", FIXTURE, *arguments], check=True, capture_output=True).stdout


def rows(*arguments: str) -> list[Any]:
    return [json.loads(line) for line in ask(*arguments, "--json").splitlines()]


def records(bundle: bytes) -> Iterator[bytes]:
    at = len(MAGIC)
    while at < len(bundle):
        end = at + 5 + int.from_bytes(bundle[at + 1 : at + 5], "big")
        yield bundle[at:end]
        at = end


def literals(*patterns: str) -> set[bytes]:
    """The short strings in the source that is being fuzzed."""
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    return {word for file in files for word in re.findall(rb'"([\w./=:-]{2,24})"', file.read_bytes())}


def commands() -> Inputs:
    lists = sorted(ROOT.glob("crates/policy/src/tests/commands/*.txt"))
    lines = [line for file in lists for line in file.read_bytes().splitlines() if line and not line.startswith(b"#")]
    ruled = [rule + b"\n" + line for line in lines[::5] for rule in (line, line.split()[0] + b" *", b"sudo grant any")]
    files = [b"read_file /srv/**\n/srv/a/../b", b"read_file ~/*.log\n~/a.log", b"read_file **/x\n/etc/x"]
    words = literals("crates/policy/src/*.rs", "crates/policy/src/guards/*.rs") | set(SHELL_SYNTAX.encode().split())
    return lines + ruled + files, words


def checkpoints() -> Inputs:
    note = list(records(FIXTURE.read_bytes()))[1][5:]
    keys = [epoch["key"].encode() for epoch in rows("verify")[0]["epochs"]]
    cosigned = note + "— witness AAAAAAAA\n".encode()
    return [note, cosigned, b":".join(note.split(b"\n")[1:3]), *keys], ["\n\n— ".encode(), b"18446744073709551615"]


def bundles() -> Inputs:
    calls = rows("history", "--limit", "1000")
    times = sorted(call["requestedAt"] for call in calls)
    selections = [["--call", call["callId"]] for call in calls] + [[], ["--connection", "web"]]
    selections += [["--since", since, "--until", until] for since, until in zip(times[::3], times[2::3], strict=False)]
    seeds = [ask("bundle", "-o", "-", *selection) for selection in selections]
    words = [*times, *(call["callId"] for call in calls)]
    return seeds, {word.encode() for word in words} | {record[:5] for seed in seeds for record in records(seed)}


def events() -> Inputs:
    log = list(records(FIXTURE.read_bytes()))[2:]
    starts = [at for at, record in enumerate(log) if not record.startswith(b"B")]
    runs = [b"".join(log[at : at + length]) for at in starts for length in (2, 24)]
    names = {word for record in log for word in re.findall(rb"[a-z][a-zA-Z_]{1,22}", record)} | literals(
        "events/src/body/*.rs"
    )
    names &= {word for file in ROOT.glob("events/src/**/*.rs") for word in re.findall(rb"\w+", file.read_bytes())}
    return runs, {bytes([0x60 + len(name)]) + name for name in names if len(name) < 24}


def action() -> Inputs:
    def written(**values: object) -> str:
        properties = [{"name": name, "value": value} for name, value in {"host": "web", **values}.items()]
        return json.dumps({"action": "ssh", "thinking": "why", "sequential": {"prompt": "p"}, "properties": properties})

    actions = [
        written(command="df -h", timeout="5", maxOutput=100, allowDestructive=True),
        written(command="mysql -psecret", description="why"),
        written(operation="upload", localPath="~/a", remotePath="/b"),
        written(operation="download", localPath="a", remotePath="b", password="x"),
    ]
    seeds = [dress.format(text).encode() for text in actions for dress in ("{}", "\ufeff```json\n{}\n```", "~~~{}~~~")]
    return seeds, literals("src/cli/action/payload.rs") | {b'{"name":"', b'","value":"', b'"},', b"\\u0020", b"null"}


def main() -> None:
    for target in (action, bundles, checkpoints, commands, events):
        seeds, words = target()
        corpus = Path(sys.argv[2]) / target.__name__
        corpus.mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            (corpus / sha256(seed).hexdigest()[:16]).write_bytes(seed)
        escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in sorted(words))
        corpus.with_suffix(".dict").write_text("".join(f'"{word}"\n' for word in escaped))


if __name__ == "__main__":
    main()
