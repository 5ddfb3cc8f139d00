"""One system in a process of its own, so that its start and its memory are its own."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from retrieval.data import Lesson
from retrieval.systems import open_system

_LONGEST_TURN_MS = 1500


class Child:
    """Starts the process, and passes it requests as lines of JSON."""

    def __init__(self, name: str, folder: Path, *, one_thread: bool = False) -> None:
        self._log = folder.parent / f"{folder.name}.log"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "retrieval.child", name, str(folder)],
                cwd=Path(__file__).parents[1],
                env={**os.environ, "OMP_NUM_THREADS": "1"} if one_thread else None,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def add(self, lessons: list[Lesson]) -> None:
        self.ask("add", [asdict(lesson) for lesson in lessons])

    def ask(self, request: str, argument: Any = None) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([request, argument]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self._process.args!r} failed:\n{self._log.read_text()[-3000:]}")
        return json.loads(line)

    def close(self) -> None:
        self._process.communicate()


def memory_mb(field: str = "VmHWM") -> float:
    """This process's peak memory, or with "VmRSS" its present memory."""
    # On Linux, getrusage counts the parent's memory at the moment of the fork.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition(f"{field}:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _serve(name: str, folder: Path) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    system = open_system(name, folder)

    def timed(tasks: list[str]) -> list[float]:
        """Milliseconds for each task. A slow system's turn is cut short."""
        times: list[float] = []
        for task in tasks:
            started = time.perf_counter()
            system.search(task)
            times.append((time.perf_counter() - started) * 1000)
            if sum(times) > _LONGEST_TURN_MS:
                break
        return times

    requests: dict[str, Any] = {
        "add": lambda lessons: system.add([Lesson(**lesson) for lesson in lessons]),
        "search": lambda tasks: [system.search(task) for task in tasks],
        "time": timed,
        "use": lambda owner: setattr(system, "owner", owner),
        "settle": lambda _: system.settle(),
        "memory": lambda _: memory_mb(),
    }
    for line in sys.stdin:
        request, argument = json.loads(line)
        print(json.dumps(requests[request](argument)), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], Path(sys.argv[2]))
