import json
import re
import subprocess
import sys
from pathlib import Path


def benchmark(*arguments):
    command = [sys.executable, "-m", "retrieval", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_every_part_runs_and_a_missed_lesson_lowers_the_score(tmp_path):
    lessons = [{"id": "a", "trigger": "refunding an order", "source_task": "I want my money back"}]
    tasks = [{"task": f"Refund order {number}", "lesson": "a"} for number in range(3)]
    tasks += [{"task": "Name a tall mountain", "lesson": "a"}]
    tasks += [{"task": f"Write {number} haiku", "lesson": None} for number in range(8)]
    (tmp_path / "tiny.json").write_text(json.dumps({"lessons": lessons, "tasks": tasks}))
    sizes = ["--sizes", 5, "--calls", 4, "--splits", 2, "--namespaces", 2, "--showings", 10]
    done = benchmark(tmp_path, "--no-peers", *sizes)
    assert done.returncode == 0, done.stderr
    assert "| keel, cold | 0.875 | 0.875 | 0.750 | 1.000 |" in done.stdout
    assert len(re.findall(r"^\| --- ", done.stdout, re.MULTILINE)) == 5


def test_absent_data_is_explained(tmp_path):
    done = benchmark(tmp_path)
    assert done.returncode == 2
    assert "holds no JSON file" in done.stderr
