#!/usr/bin/env python3
"""Turns the callgrind dumps of mpi-count into results: instructions for one send and one receive.

The row "instructions" counts what runs below MPI: libfabric or UCX, the provider and verbs, with
the C library's work for them. The HCA model stands for hardware and is left out. The row
"with-mpi" adds the MPI library. "profile" lines split the first by function.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

LABEL = re.compile(r"Trigger: Client Request: (busy|idle) (\d+ \d+) (\d+) (\d+)")
TRANSPORT = re.compile(r"lib(fabric|mpiverbs|uc[pstm]|ibverbs|rdmacm|rxe|mlx[45])[^/]*$")
MPI = re.compile(r"(libmpi\.|libopen-|libmca_|mca_)[^/]*$")
SYSTEM = re.compile(r"(libc\.|ld-linux|libpthread|libm\.|libgcc)[^/]*$")


class Cost(NamedTuple):
    binary: str
    function: str
    instructions: int


def costs(text: str) -> Iterator[Cost]:
    """Each function's own instructions, and those of the system's functions that it calls."""
    state = {"ob": "", "fn": ""}
    call: dict[str, str] = {}
    for line in text.splitlines():
        key, _, value = line.partition("=")
        if key in state:
            state[key] = value
        elif key in ("cob", "cfn", "calls"):
            call[key] = value
        elif line[:1].isdigit():
            instructions = int((line.split() + ["0"])[1])
            if "calls" not in call:
                yield Cost(state["ob"], state["fn"], instructions)
            elif SYSTEM.search(call.get("cob", "")):
                yield Cost(state["ob"], call["cfn"], instructions)
            call = {}


class Dump(NamedTuple):
    messages: int
    polls: int
    below: Counter[str]
    above: int


def read(text: str, messages: int, polls: int) -> Dump:
    below: Counter[str] = Counter()
    above = 0
    for cost in costs(text):
        if TRANSPORT.search(cost.binary):
            below[cost.function] += cost.instructions
        elif MPI.search(cost.binary):
            above += cost.instructions
    return Dump(messages, polls, below, above)


def report(point: str, busy: Dump, idle: Dump) -> None:
    def each(while_busy: int, while_idle: int) -> float:
        return (while_busy - while_idle * busy.polls / idle.polls) / busy.messages

    profile = {name: each(count, idle.below[name]) for name, count in busy.below.items()}
    total = sum(profile.values())
    if total:
        print(f"result instructions {point} {total:.1f} instr")
    print(f"result with-mpi {point} {total + each(busy.above, idle.above):.1f} instr")
    for name in sorted(profile, key=lambda name: -profile[name])[:25]:
        print(f"profile {point} {profile[name]:8.1f} {name}")


def main() -> None:
    points: dict[str, dict[str, Dump]] = {}
    for path in sys.argv[1:]:
        text = Path(path).read_text(encoding="utf-8", errors="replace")
        if label := LABEL.search(text):
            kind, point, messages, polls = label.groups()
            points.setdefault(point, {})[kind] = read(text, int(messages), int(polls))
    for point, dumps in points.items():
        report(point, dumps["busy"], dumps["idle"])


if __name__ == "__main__":
    main()
