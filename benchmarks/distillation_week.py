"""What a model makes of one week: three failures with one cause, and two one-offs. In a control, no two share a cause.

python -m benchmarks.distillation_week --base-url http://127.0.0.1:8080/v1 --model smollm2
"""

import argparse
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from keel_plugin import Keel, Policy

WEEKS = {
    "news": (
        "the news section had only 2 items, and 5 are needed",
        "network time-out while fetching the feed",
        "too few stories under News",
        "no input today, the inbox was empty",
        "news part is short of the minimum number of entries",
    ),
    "headlines": (
        "only three headlines in the digest, the minimum is five",
        "the mail server refused the connection",
        "the digest lists too few headlines",
        "the template file was missing",
        "not enough headlines were included in the digest",
    ),
    "migrations": (
        "the app crashed because the migrations had not been run",
        "the build machine ran out of disk space",
        "column does not exist: the database schema was not migrated before the release",
        "the TLS certificate of staging had expired",
        "new code went live before its database migration was applied",
    ),
    "control: tests": (
        "tests failed because the fixture database was missing",
        "lint failed on an unused import",
        "tests failed because of a wrong expected date",
        "the docker build failed on a bad base image",
        "tests failed because the port was in use",
    ),
    "control: news": (
        "the news section was empty",
        "the weather section used Fahrenheit",
        "the news section had a broken link",
        "the sports section was in French",
        "the news section repeated yesterday's stories",
    ),
    "time zones": (
        "the meeting time was given in UTC, and the client is in Tokyo",
        "the invitation had no agenda",
        "times were not converted to the recipient's time zone",
        "the room was already booked",
        "the reminder showed the wrong time zone",
    ),
    "duplicates": (
        "the export listed some customers twice",
        "the upload was refused, the quota is used up",
        "duplicate rows in the customer file",
        "the header line was in lower case",
        "the same customer appears more than once in the output",
    ),
    "control: email": (
        "the email had no subject",
        "the calendar could not be read",
        "the email went to the wrong person",
        "the attachment was too large",
        "the email was rude",
    ),
    "units": (
        "distances were given in miles, and the reader uses kilometres",
        "the map image did not load",
        "the route length was not in metric units",
        "the greeting named the wrong city",
        "miles again, it should have been km",
    ),
    "secrets": (
        "an API key was printed in the build log",
        "the cache was stale",
        "the log output exposed the database password",
        "the job was cancelled by a colleague",
        "credentials were written to the logs in plain text",
    ),
    "control: slides": (
        "the slides were in the wrong order",
        "the projector would not connect",
        "the slides used last year's logo",
        "the speaker notes were lost",
        "the slides had a spelling mistake",
    ),
    "encoding": (
        "accented letters came out garbled in the CSV file",
        "the disk was read-only",
        "the file was not saved as UTF-8, so umlauts are broken",
        "the recipient was on holiday",
        "wrong character encoding in the exported file",
    ),
    "stale prices": (
        "the quote used last month's prices",
        "the signature block was missing",
        "prices in the offer were out of date",
        "the printer jammed",
        "an old price list was used for the quote",
    ),
    "control: ticket": (
        "the ticket was given to the wrong team",
        "the phone line was busy",
        "the ticket was closed too early",
        "the survey link had expired",
        "the ticket had no priority",
    ),
    "control: backup": (
        "the backup was not encrypted",
        "the dashboard was slow",
        "the backup ran an hour late",
        "a user was locked out",
        "the backup left out the uploads folder",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", required=True, help="A server that speaks OpenAI's protocol.")
    parser.add_argument("--model", required=True)
    parser.add_argument("--week", action="append", choices=WEEKS)
    given = parser.parse_args()
    model = ChatOpenAI(
        base_url=given.base_url,
        model=given.model,
        api_key=SecretStr("none"),
        temperature=0,
        max_completion_tokens=300,
    )
    sunday = datetime(2026, 6, 14, 9, tzinfo=UTC)
    for name in given.week or WEEKS:
        with (
            tempfile.TemporaryDirectory() as folder,
            Keel(folder, model=model, policy=Policy(model_timeout=900), clock=lambda: sunday) as keel,
        ):
            log = Path(folder, "patterns.log")
            lines = (f"[daily] ❌ {said} — 2026-06-{day:02}\n" for day, said in enumerate(WEEKS[name], 8))
            log.write_text("".join(lines), encoding="utf-8")
            result = keel.distill([log])
            print(f"{name}: {result}", *result.problems, *result.rejected, sep="\n", flush=True)
            for rule in result.items:
                print(f"  {rule.text}", *(f"    {cited.detail}" for cited in rule.evidence), sep="\n")


if __name__ == "__main__":
    main()
