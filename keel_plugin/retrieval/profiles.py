"""What an item and a task look like to ranking: vectors and words."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from keel_plugin.retrieval.embedders import Embedder, unit
from keel_plugin.retrieval.scales import Vectors
from keel_plugin.rules.entry import Entry, Example
from keel_plugin.rules.wording import content_words, fingerprint

# A request is lost in the vector of a long text, so a long task's two ends are also looked up alone.
_LONG_CHARS = 500
_END_CHARS = 240
_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")


@dataclass(frozen=True, slots=True)
class Profile:
    """Each of `keys` blends a trigger with a task that taught it, and the nearest one counts."""

    keys: Vectors
    words: tuple[frozenset[str], ...]
    pulls: Vectors | None
    pushes: Vectors | None


@dataclass(frozen=True, slots=True)
class Query:
    """A task. Its first view is the whole of it."""

    views: Vectors
    words: tuple[frozenset[str], ...]
    foreign: bool


def texts(entry: Entry) -> list[str]:
    """All that must be embedded to profile an item."""
    examples = (*entry.sources, *entry.pulls, *entry.pushes)
    return list(dict.fromkeys([entry.trigger, *entry.triggers, *(example.text for example in examples)]))


def found_alike(one: Entry, other: Entry) -> bool:
    """Whether two versions of an item have the same profile."""
    return (one.trigger, one.triggers, one.sources, one.pulls, one.pushes) == (
        other.trigger,
        other.triggers,
        other.sources,
        other.pulls,
        other.pushes,
    )


def digest(text: str) -> str:
    return fingerprint(text)


def profile(entry: Entry, vectors: Mapping[str, Vectors]) -> Profile:
    """`vectors` holds a vector for each of the item's `texts`."""

    def stacked(examples: tuple[Example, ...]) -> Vectors | None:
        return np.array([vectors[example.text] for example in examples]) if examples else None

    triggers = list(dict.fromkeys([entry.trigger, *entry.triggers]))
    keys = np.array([vectors[trigger] for trigger in triggers])
    if (sources := stacked(entry.sources)) is not None:
        nearest = (sources @ keys.T).argmax(axis=1)
        alone = sorted(set(range(len(keys))) - set(nearest.tolist()))
        keys = np.concatenate([unit(keys[nearest] + sources), keys[alone]])
    return Profile(keys, tuple(map(content_words, triggers)), stacked(entry.pulls), stacked(entry.pushes))


def query(embedder: Embedder, task: str) -> Query:
    views = [task]
    if len(task) > _LONG_CHARS:
        sentences = [sentence for sentence in _BREAK.split(task) if sentence.strip()] or [task]
        views += [" ".join(_leading(sentences))[:_END_CHARS]]
        views += [" ".join(reversed(_leading(sentences[::-1])))[-_END_CHARS:]]
    return Query(embedder.queries(views), tuple(map(content_words, views)), not is_latin(task))


def is_latin(text: str) -> bool:
    """False when most of a text is in another script."""
    return text.isascii() or sum(map(_latin_weight, text)) >= 0


@lru_cache(maxsize=8192)
def _latin_weight(character: str) -> int:
    if not character.isalpha():
        return 0
    if "LATIN" in unicodedata.name(character, ""):
        return 1
    # A Chinese, Japanese or Korean character says as much as several letters.
    return -3 if unicodedata.east_asian_width(character) == "W" else -1


def _leading(sentences: list[str]) -> list[str]:
    """The first sentence, and the next ones if it is too short to be a request, as "Thanks!" is."""
    taken: list[str] = []
    for sentence in sentences:
        taken.append(sentence)
        if sum(map(len, taken)) >= 30:
            break
    return taken
