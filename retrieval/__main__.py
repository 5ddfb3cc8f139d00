"""Measures keel's recall beside LangGraph's InMemoryStore and Mem0, and prints Markdown tables."""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path

from retrieval import quality, scale, speed
from retrieval.data import read_sets
from retrieval.systems import PEERS, fetch_peers_model

PARTS = ("speed", "quality", "scale")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m retrieval", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of JSON files, each with `lessons` and `tasks`")
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part alone")
    parser.add_argument("--no-peers", action="store_true", help="measure keel alone")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000], help="speed: items")
    parser.add_argument("--calls", type=int, default=200, help="speed and scale: recalls for each figure")
    parser.add_argument("--splits", type=int, default=10, help="quality: random halves for feedback")
    parser.add_argument("--embeddings", help="quality: another sentence-transformers model for keel")
    parser.add_argument("--namespaces", type=int, default=1000, help="scale: namespaces in one process")
    parser.add_argument("--showings", type=int, default=1_000_000, help="scale: recorded showings")
    options = parser.parse_args()
    if min(*options.sizes, options.calls, options.splits, options.namespaces, options.showings) < 1:
        parser.error("every count must be at least 1")
    try:
        sets = read_sets(options.data)
    except ValueError as error:
        parser.error(str(error))

    parts = options.only or PARTS
    peers = () if options.no_peers or parts == ["scale"] else PEERS
    if peers and not importlib.util.find_spec("mem0"):
        parser.error("Mem0 is absent. Install keel's `peers` extra, or pass --no-peers")
    for name in ("KEEL_EMBEDDINGS", "KEEL_MODEL", "KEEL_NAMESPACE"):
        os.environ.pop(name, None)
    if peers:
        fetch_peers_model()
    for part in parts:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="keel-retrieval-") as scratch:
            if part == "speed":
                speed.run(sets, Path(scratch), sorted(set(options.sizes)), options.calls, peers)
            elif part == "quality":
                quality.run(sets, Path(scratch), options.splits, options.embeddings, peers)
            else:
                scale.run(sets, Path(scratch), options.namespaces, options.showings, options.calls)
        print(f"({part} took {time.monotonic() - started:.0f} s)", file=sys.stderr)


if __name__ == "__main__":
    main()
