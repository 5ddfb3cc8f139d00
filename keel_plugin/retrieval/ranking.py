"""How well items fit a task, and how well they must."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from keel_plugin.retrieval.profiles import Profile, Query
from keel_plugin.retrieval.scales import Scale, Vectors
from keel_plugin.rules.entry import Entry

FLOOR = 0.44
WORD_WEIGHT = 0.6
CROWD = 10
USUAL_CROWD = 0.2


@dataclass(frozen=True, slots=True)
class Match:
    entry: Entry
    score: float
    clears: bool
    """Whether it clears the floor."""

    def fits(self, family: str | None) -> bool:
        if family is None or self.entry.family is None:
            return self.clears
        return self.entry.family == family


@dataclass(frozen=True, slots=True)
class Ranking:
    """Ranks for one task. `rarity` weighs a word from 0 to 1."""

    query: Query
    scale: Scale
    rarity: Callable[[str], float]
    min_similarity: float | None
    latin_only: bool

    def matches(self, candidates: Sequence[tuple[Entry, Profile]]) -> list[Match]:
        """Best first."""
        if not candidates:
            return []
        profiles = [profile for _, profile in candidates]
        cosines = self._nearest([profile.keys for profile in profiles])
        shared = np.array([self._shared_words(profile) for profile in profiles], np.float32)
        scores = self.scale(cosines) + WORD_WEIGHT * shared
        floor = FLOOR + self._crowding(scores)
        scores += np.array([self._feedback(profile) for profile in profiles], np.float32)
        clears = scores >= floor if self.min_similarity is None else cosines >= self.min_similarity
        found = map(Match, (entry for entry, _ in candidates), scores.tolist(), clears.tolist())
        return sorted(found, key=lambda match: (-match.score, -match.entry.number if match.entry.id else 0))

    def _nearest(self, groups: list[Vectors]) -> Vectors:
        cosines = (np.concatenate(groups) @ self.query.views.T).max(axis=1)
        starts = np.cumsum([0, *map(len, groups[:-1])])
        nearest: Vectors = np.maximum.reduceat(cosines, starts)
        return nearest

    def _shared_words(self, profile: Profile) -> float:
        best = 0.0
        for ours in profile.words:
            for theirs in self.query.words:
                if shared := ours & theirs:
                    weight = sum(self.rarity(word) ** 2 for word in shared)
                    best = max(best, weight / math.sqrt(len(ours) * len(theirs)))
        return best

    def _crowding(self, scores: Vectors) -> float:
        others = sorted(scores.tolist(), reverse=True)[1 : CROWD + 1]
        return float(sum(min(score, 0.35) - USUAL_CROWD for score in others) / CROWD)

    def _feedback(self, profile: Profile) -> float:
        if profile.pushes is None:
            return 0.0
        return -max(0.0, float(self.scale(profile.pushes @ self.query.views[0]).max()) - 0.5)
