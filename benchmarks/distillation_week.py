"""What a model makes of one week: three failures with one cause, a time-out, and a day with no input.

python -m benchmarks.distillation_week --base-url http://127.0.0.1:8080/v1 --model smollm2
"""

import argparse
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from keel_plugin import Keel, Policy

WEEK = """\
[daily] ❌ the news section had only 2 items, and 5 are needed — 2026-06-08
[daily] ❌ network time-out while fetching the feed — 2026-06-09
[daily] ❌ too few stories under News — 2026-06-10
[daily] ❌ no input today, the inbox was empty — 2026-06-11
[daily] ❌ news part is short of the minimum number of entries — 2026-06-12
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", required=True, help="A server that speaks OpenAI's protocol.")
    parser.add_argument("--model", required=True)
    given = parser.parse_args()
    model = ChatOpenAI(
        base_url=given.base_url,
        model=given.model,
        api_key=SecretStr("none"),
        temperature=0,
        max_completion_tokens=300,
    )
    sunday = datetime(2026, 6, 14, 9, tzinfo=UTC)
    with (
        tempfile.TemporaryDirectory() as folder,
        Keel(folder, model=model, policy=Policy(model_timeout=900), clock=lambda: sunday) as keel,
    ):
        log = Path(folder, "patterns.log")
        log.write_text(WEEK, encoding="utf-8")
        for _ in range(2):
            result = keel.distill([log])
            print(result, *result.problems, *result.rejected, sep="\n")
            for rule in result.items:
                print(rule.text, *(f"  {cited.detail}" for cited in rule.evidence), sep="\n")


if __name__ == "__main__":
    main()
