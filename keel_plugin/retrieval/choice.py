"""Which of the items that fit a task are shown."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import get_args

from keel_plugin.policy import Policy
from keel_plugin.records import Section
from keel_plugin.rules.entry import Entry
from keel_plugin.rules.likeness import at_odds, instruction, near_identical, standing
from keel_plugin.rules.wording import NEAR_IDENTICAL, content_words, normalised

_SECTIONS = (*get_args(Section), None)


def choose(
    fitting: Sequence[Entry], family: str | None, policy: Policy, claims_of: Callable[[Entry], list[Entry]]
) -> list[Entry]:
    """Takes and gives items best first. Skills come last, so that a long one crowds out nothing else.

    `claims_of` gives all the active claims of a claim's skill.
    """
    chosen: list[Entry] = []
    place: dict[str, int] = {}
    ranks = {entry.id: rank for rank, entry in enumerate(fitting)}

    def show(entry: Entry, rivals: Sequence[Entry]) -> bool:
        if entry.id in place:
            return False
        winner = _winner(entry, rivals)
        if winner.id in place or any(_clash(winner, other) for other in chosen):
            return False
        chosen.append(winner)
        place[winner.id] = ranks.get(entry.id, 0)
        return True

    def count(kind: str) -> int:
        return sum(entry.kind == kind for entry in chosen)

    limits = {"lesson": policy.max_lessons, "rule": policy.max_rules}
    singles = [entry for entry in fitting if limits.get(entry.kind)]
    for entry in singles:
        if count(entry.kind) >= limits[entry.kind]:
            continue
        rivals = [
            other for other in singles if other.kind == entry.kind or count(other.kind) < limits[other.kind]
        ]
        if entry.kind == "lesson" and family is not None and entry.family == family and count("lesson") == 1:
            own = [other for other in singles if other.kind == "lesson" and other.family == family]
            for recent in sorted(own, key=lambda lesson: lesson.recurred_at, reverse=True):
                if show(recent, rivals):
                    place[chosen[-1].id] = ranks[entry.id]
                    break
            if count("lesson") >= policy.max_lessons:
                continue
        show(entry, rivals)
    chosen.sort(key=lambda entry: place[entry.id])

    skills: set[str | None] = set()
    for entry in fitting:
        if entry.kind == "claim" and entry.skill not in skills and len(skills) < policy.max_skills:
            skills.add(entry.skill)
            claims = [claim for claim in claims_of(entry) if family is None or claim.family in (None, family)]
            claims.sort(key=lambda claim: (_SECTIONS.index(claim.section), claim.number))
            for claim in claims:
                for beaten in [other for other in chosen if other.kind != "claim" and _beats(claim, other)]:
                    chosen.remove(beaten)
                show(claim, claims)
    return chosen


def _winner(entry: Entry, rivals: Sequence[Entry]) -> Entry:
    """The item that is shown in this one's place: itself, unless a rival repeats or contradicts it."""
    return max((rival for rival in rivals if _beats(rival, entry)), key=_precedence, default=entry)


def _precedence(entry: Entry) -> tuple[tuple[bool, bool, int], datetime, int]:
    return standing(entry), entry.born_at, entry.number


def _beats(one: Entry, other: Entry) -> bool:
    return _precedence(one) > _precedence(other) and _clash(one, other)


def _clash(one: Entry, other: Entry) -> bool:
    # Both rules are slow, and sets of words rule out nearly every pair.
    (ours, our_length), (theirs, their_length) = _words(one.text), _words(other.text)
    if len(ours ^ theirs) <= (1.001 - NEAR_IDENTICAL) * (our_length + their_length) and near_identical(
        one, other
    ):
        return True
    return not _topic(instruction(one), one.avoid).isdisjoint(
        _topic(instruction(other), other.avoid)
    ) and at_odds(one, other)


@lru_cache(maxsize=4096)
def _words(line: str) -> tuple[frozenset[str], int]:
    words = normalised(line).split()
    return frozenset(words), len(words)


@lru_cache(maxsize=4096)
def _topic(do: str, avoid: str | None) -> frozenset[str]:
    return content_words(f"{do} {avoid or ''}")
