"""Cuts model-written reflections into lessons, and lets a chat model merge them.

    python -m benchmarks.merging reflections.jsonl --model openai:smollm2 --base-url http://127.0.0.1:8080/v1

Each reflection's first sentence is when its lesson applies, and its last is what to do.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

from langchain.chat_models import init_chat_model

from keel_plugin import Keel, Policy

PASSES = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reflections", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    given = parser.parse_args()
    local = {"base_url": given.base_url, "api_key": "none"} if given.base_url else {}
    model = init_chat_model(given.model, temperature=0, max_tokens=160, **local)

    with (
        tempfile.TemporaryDirectory() as folder,
        Keel(folder, model=model, policy=Policy(model_timeout=900)) as keel,
    ):
        lines = given.reflections.read_text().splitlines()
        for line in lines:
            sentences = re.split(r"(?<=[.!?])\s+", json.loads(line)["text"].strip())
            keel.add_lesson(sentences[0].removeprefix("In this environment, ")[:200], sentences[-1][:280])
        print(f"{len(lines)} reflections make {len(keel.items())} different lines.")
        for number in range(1, PASSES + 1):
            changes = keel.forget()
            print(f"\nPass {number}: {changes}, leaving {len(keel.items())} lines.")
            for item_id in changes.inserted:
                explanation = keel.why(item_id)
                print(f"\nAccepted: {explanation.item.text}")
                for source in explanation.predecessors:
                    print(f"  {source}: {keel.why(source).item.text}")
            for rejection in changes.rejected:
                print(f"\nRejected, because {rejection.reason}: {rejection.proposal}")


if __name__ == "__main__":
    main()
