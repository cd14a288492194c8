"""Counts the made-up secrets that masking misses, and the masks that it puts in ordinary text.

Usage: measure-masking.py MASK KINGFISHER [--list]

The secrets are drawn from the patterns of Kingfisher's rules, and only those count that Kingfisher then finds.
"""

import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rstr.xeger import Xeger

LINES = {
    "in configuration": [
        "{NAME}_API_KEY={value}",
        "export {NAME}_TOKEN='{value}'",
        "  {name}_secret: {value}",
        '  "{name}Token": "{value}",',
        '{name}_api_key = "{value}"',
        '<add key="{name}Secret" value="{value}"/>',
        "curl -H 'Authorization: Bearer {value}' https://{name}.example/",
    ],
    "alone in a log line": ["12:00:01 WARN retrying with {value} in 5 s"],
}


def masked(program: str, texts: list[bytes]) -> list[bytes]:
    return subprocess.run([program], input=b"\0".join(texts), capture_output=True, check=True).stdout.split(b"\0")


def scanner(program: str, *arguments: str) -> str:
    return subprocess.run([program, *arguments, "--no-update-check"], capture_output=True, text=True).stdout


def made_up(rule: dict[str, Any], draw: Xeger) -> str | None:
    """A value for the rule's first group. None if Python reads its pattern in another way."""
    try:
        found = re.search(rule["pattern"], draw.xeger(rule["pattern"]))
    except (re.error, ValueError, KeyError, IndexError):
        return None
    value = found and found.group(1 if found.re.groups else 0)
    return value if value and re.fullmatch(r"[\w.+/=:~$-]{12,400}", value, re.ASCII) else None


def count_misses(mask: str, kingfisher: str, lists: bool) -> None:
    draw = Xeger(random.Random(1))
    random.seed(1)
    rules = [rule for rule in json.loads(scanner(kingfisher, "rules", "list", "--format", "json")) if rule["visible"]]
    for place, lines in LINES.items():
        cases = []
        for rule in rules:
            name = re.split(r"[.-]", rule["id"])[1].split("/")[-1]
            values = [(line, made_up(rule, draw)) for line in lines]
            cases += [(v, line.format(name=name, NAME=name.upper(), value=v) + "\n") for line, v in values if v]
        with tempfile.TemporaryDirectory() as directory:
            for index, (_, line) in enumerate(cases):
                Path(directory, str(index)).write_text(line)
            report = scanner(kingfisher, "scan", directory, "--no-validate", "--no-dedup", "--format", "jsonl")
        findings = [row["finding"] for row in map(json.loads, report.splitlines()) if "finding" in row]
        known = [cases[index] for index in sorted({int(Path(finding["path"]).name) for finding in findings})]
        results = masked(mask, [line.encode() for _, line in known])
        # Found means that neither half of it is left.
        halves = [(value[: len(value) // 2], value[len(value) // 2 :]) for value, _ in known]
        missed = [text for text, parts in zip(results, halves, strict=True) if any(p.encode() in text for p in parts)]
        print(f"Secrets {place}: {len(known) - len(missed)} of {len(known)} masked")
        if lists:
            sys.stdout.write(b"".join(missed).decode())


def texts_under(directory: str) -> Iterator[bytes]:
    for path in sorted(Path(directory).rglob("*")):
        try:
            content = path.read_bytes() if path.is_file() and not path.is_symlink() else b"\0"
            content = gzip.decompress(content) if path.suffix == ".gz" and content != b"\0" else content
        except (OSError, EOFError):
            continue
        if b"\0" not in content:
            yield content


def count_masks(mask: str, lists: bool) -> None:
    history = subprocess.run(["git", "log", "--stat", "--raw", "--no-abbrev"], capture_output=True, check=True).stdout
    sources = {"/etc": texts_under("/etc"), "/usr/share/doc": texts_under("/usr/share/doc"), "git log": [history]}
    for name, source in sources.items():
        texts = list(source)
        lines = [line for text in masked(mask, texts) for line in text.splitlines() if b"[MASKED:" in line]
        total = sum(text.count(b"\n") for text in texts)
        print(f"{name}: {len(lines)} of {total} lines have a mask")
        if lists:
            print(*(line[:160].decode(errors="replace") for line in lines), sep="\n")


if __name__ == "__main__":
    count_misses(sys.argv[1], sys.argv[2], "--list" in sys.argv)
    count_masks(sys.argv[1], "--list" in sys.argv)
