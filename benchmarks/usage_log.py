"""Scans usage logs of 100,000 lines and of a million, each in a fresh process, and compares them.

Run `python -m benchmarks.usage_log` from the root of the repository. It fails if a target is missed.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from keel_plugin import scan_skills

SKILLS = 50
MAX_TIME_RATIO = 12
MAX_MEMORY_RATIO = 1.1


def plain(number: int, at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} | skill-{number % SKILLS}"


def messy(number: int, at: datetime) -> str:
    """Of ten lines, one cannot be read and one has a name that was never seen before."""
    return {0: f"damaged {number}", 1: f"{at:%Y-%m-%d %H:%M} | ghost-{number}"}.get(number % 10) or plain(
        number, at
    )


def transcript(number: int, at: datetime) -> str:
    call = {
        "type": "tool_use",
        "id": f"call{number}",
        "name": "Skill",
        "input": {"skill": f"skill-{number % SKILLS}"},
    }
    return json.dumps({"timestamp": at.isoformat(), "message": {"role": "assistant", "content": [call]}})


# How each kind of log is written, and how many of ten lines are uses of a skill.
KINDS: dict[str, tuple[Callable[[int, datetime], str], int]] = {
    "plain": (plain, 10),
    "messy": (messy, 8),
    "transcript": (transcript, 10),
}


def scan(folder: Path, times: int) -> tuple[float, float, int]:
    """Mean processor seconds with imports left out, the process's peak megabytes, and the uses counted."""
    scan_skills(folder / "skills")
    start = time.process_time()
    for _ in range(times):
        found = scan_skills(folder / "skills", folder / "usage.log")
    seconds = (time.process_time() - start) / times
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return seconds, peak, sum(skill.uses for skill in found.skills)


def measure(folder: Path, kind: str, lines: int, times: int) -> tuple[float, float]:
    write, share = KINDS[kind]
    now, step = datetime.now(UTC), timedelta(days=29) / lines
    with (folder / "usage.log").open("w") as log:
        log.writelines(f"{write(number, now - step * number)}\n" for number in range(lines))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, peak, uses = process.submit(scan, folder, times).result()
    if uses != lines * share // 10:
        sys.exit(f"{kind}: {uses:,} uses were counted, of {lines * share // 10:,}.")
    return seconds, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--lines", type=int, default=100_000, help="The smaller log's size, a multiple of ten."
    )
    lines = parser.parse_args().lines
    missed = False
    print(f"| Log | {lines:,} lines | {lines * 10:,} lines | Time | Memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(SKILLS):
            skill = folder / "skills" / f"skill-{number}"
            skill.mkdir(parents=True)
            (skill / "SKILL.md").write_text(f"---\nname: skill-{number}\ndescription: Job {number}\n---\n")
        for kind in KINDS:
            # Ten short scans last as long as the long one, so a busy machine disturbs both alike.
            small, large = measure(folder, kind, lines, 10), measure(folder, kind, lines * 10, 1)
            slower, larger = large[0] / small[0], large[1] / small[1]
            sizes = " | ".join(f"{seconds:.2f} s, {peak:.0f} MB" for seconds, peak in (small, large))
            print(f"| {kind} | {sizes} | {slower:.1f}× | {larger:.2f}× |", flush=True)
            missed |= slower > MAX_TIME_RATIO or larger > MAX_MEMORY_RATIO
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
