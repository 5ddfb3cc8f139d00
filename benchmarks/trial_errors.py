"""How often a trial retires a line, when the agent passes at random with known rates.

Each seed is a real `Keel.trial` of one line. Each run has its own luck, so a pair shares none.

    python -m benchmarks.trial_errors [--seeds 200] [--tasks 100] [--rates 0.35:0.65]...
"""

import argparse
import random
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from benchmarks.cached_embedder import remember_vectors
from keel_plugin import Keel

RATES = ("0.65:0.35", "0.95:0.65", "0.35:0.65", "0.05:0.35", "0.5:0.5", "0.425:0.575")
VERDICTS = ("harmful", "useless", "helps", "undecided")


def try_one(without: float, with_it: float, tasks: int, seed: int) -> tuple[str, bool, int]:
    """The verdict, whether the line was retired, and the pairs."""
    luck = random.Random(seed)

    def agent(task: dict[str, str], keel: Keel) -> bool:
        return luck.random() < (with_it if keel.recall(task["task"], family="billing").items else without)

    with tempfile.TemporaryDirectory() as folder, Keel(folder) as keel:
        keel.add_lesson("totalling invoices", "leave out refunds", family="billing")
        listed = [{"task": f"Total the invoices of branch {n}", "family": "billing"} for n in range(tasks)]
        (line,) = keel.trial(agent, listed).lines
        return line.verdict, not keel.items(), line.pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--rates", action="append", metavar="WITHOUT:WITH")
    given = parser.parse_args()
    print(f"| The line moves the pass rate | Retired | {' | '.join(VERDICTS)} | Median pairs |")
    with ProcessPoolExecutor(2, initializer=remember_vectors) as pool:
        for rates in given.rates or RATES:
            without, with_it = map(float, rates.split(":"))
            results = pool.map(partial(try_one, without, with_it, given.tasks), range(given.seeds))
            verdicts, retired, pairs = zip(*results, strict=True)
            counts = " | ".join(str(Counter(verdicts)[verdict]) for verdict in VERDICTS)
            share = sum(retired) / given.seeds
            print(
                f"| From {without:.1%} to {with_it:.1%} | {share:.1%} | {counts} | {median(pairs):g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
