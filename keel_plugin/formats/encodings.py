"""Tells a file's encoding from its bytes, and gives no answer when more than one would do."""

import codecs
import re
from contextlib import suppress

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SIGNATURES = {
    b"\x1f\x8b": "a gzip archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"{\\rtf": "a rich text document",
    b"%PDF-": "a PDF",
    b"\x89PNG": "an image",
    b"SQLite format 3\x00": "a SQLite database",
}
_HEAD = 8192
_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,80}encoding\s*=\s*["']([\w-]{1,40})""")
_CONTROLS = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]+")

_SIGNS = "\xa0€£¥¢§©®™°±×÷·•…–—‘’‚“”„«»¿¡ªº¹²³¼½¾µ№"
_WESTERN = "àáâãäåæçèéêëìíîïñòóôõöøùúûüßœ"
_WESTERN_ALPHABETS = ("àâæçèéêëîïôùûüœ", "äöüßé", "áéíñóúü", "àáâãçéêíóôõú", "àèéìòù", "åäöæøé")
_CENTRAL_ALPHABETS = ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áéíóöőúüű")
# Accents come a few to a word, a capital does not follow a small letter, and a sign does not split a word.
_UNLIKE_LATIN = re.compile(
    r"[^\W\x00-\x7f]{4}|(?<![A-Za-z])[^\W\x00-\x7f]{2,}(?![^\W\d])|[a-z][À-ÖØ-ÞŒŠŽ]"
    r"|[^\W\d][€£¥¢§©±÷‚„¿¡¼½¾ªº¹²³][^\W\d]|[a-z]‚|[ÂÃ][\xa0-\xbf]|â€"
)
_UNLIKE_CYRILLIC = re.compile("[A-Za-z][а-яА-Я]|[а-яА-Я][A-Za-z]|[а-я][А-Я]")

# The two-byte codes of each script's everyday characters. Text in another encoding soon falls outside them.
_EVERYDAY = {
    "gb18030": rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]",
    "cp932": rb"[\x81-\x83\x88-\x98][\x40-\xfc]",
    "cp950": rb"[\xa1\xa4-\xc6][\x40-\xfe]",
    "cp949": rb"[\xa1\xa3\xb0-\xc8][\xa1-\xfe]",
}
_FEWEST_CHARACTERS = 4


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, with or without a byte order mark. None for an encoding that extends ASCII."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    head = head[:_HEAD]
    if b"\x00" not in head:
        return None
    shares = {}
    for _, encoding in _MARKS:
        text = _decoded(head, encoding)
        if text and not _CONTROLS.search(text):
            share = len(text.encode("ascii", "ignore")) / len(text)
            if share >= 0.2 or ("\n" in text and _decoded(head, "utf-8") is None):
                shares[encoding] = share
    return max(shares, key=shares.__getitem__, default=None)


def declared_encoding(head: bytes) -> str | None:
    """The legacy encoding that an XML declaration names."""
    if found := _DECLARATION.match(head):
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(found[1].decode()).name
            if "<".encode(name) == b"<" and name not in ("utf-8", "ascii"):
                return name
    return None


def binary_kind(head: bytes) -> str | None:
    """What a file is, if it is not text. A few damaged bytes do not make it binary."""
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    text = head[:_HEAD].decode(wide_encoding(head) or "latin-1", "replace")
    runs = _CONTROLS.findall(text)
    dense = len(runs) > max(2, len(text) // 50) or (runs and sum(map(len, runs)) > len(text) // 2)
    return "a binary file" if dense else None


def legacy_encoding(sample: bytes) -> str | None:
    """The one encoding in which lines that are not UTF-8 read as ordinary text."""
    if latin := _latin_encoding(sample):
        return latin
    fitting = [encoding for encoding in _EVERYDAY if _reads_as_east_asian(sample, encoding)]
    if _reads_as_cyrillic(sample):
        fitting.append("cp1251")
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    # Hangul shares its codes with half of everyday Chinese, which would not stay in that half for long.
    if "cp949" in fitting and len(set(re.findall(_EVERYDAY["cp949"], sample))) >= 12:
        return "cp949"

    from charset_normalizer import from_bytes

    foreign = b" ".join(word for word in sample.split() if not word.isascii())
    coherent = [match for match in from_bytes(foreign, cp_isolation=fitting) if match.coherence >= 0.1]
    return coherent[0].encoding if len(coherent) == 1 else None


def _latin_encoding(sample: bytes) -> str | None:
    western, central = _accents(sample, "cp1252"), _accents(sample, "cp1250")
    if western is not None and any(western <= set(alphabet) for alphabet in _WESTERN_ALPHABETS):
        return "cp1252"
    is_western = western is not None and western <= set(_WESTERN)
    is_central = central is not None and any(central <= set(alphabet) for alphabet in _CENTRAL_ALPHABETS)
    if is_western and is_central:
        return "cp1252" if western == central else None
    return "cp1252" if is_western else "cp1250" if is_central else None


def _accents(sample: bytes, encoding: str) -> set[str] | None:
    text = _decoded(sample, encoding)
    if text is None or _UNLIKE_LATIN.search(text):
        return None
    return {letter.lower() for letter in set(text) if not letter.isascii() and letter not in _SIGNS}


def _reads_as_cyrillic(sample: bytes) -> bool:
    text = _decoded(sample, "cp1251") or ""
    letters = [letter for letter in text if not letter.isascii() and letter not in _SIGNS]
    return (
        len(letters) >= _FEWEST_CHARACTERS
        and all("а" <= letter.lower() <= "я" or letter.lower() in "ёіїєґ" for letter in letters)
        and sum(letter.islower() for letter in letters) > len(letters) / 2
        # Greek and Hebrew use the same bytes, but with other frequencies.
        and sum(letter in "оеаинтс" for letter in letters) >= 0.4 * len(letters)
        and not _UNLIKE_CYRILLIC.search(re.sub(r"\\.", " ", text))
    )


def _reads_as_east_asian(sample: bytes, encoding: str) -> bool:
    if _decoded(sample, encoding) is None:
        return False
    pairs = re.findall(rb"(?s)[\x80-\xff].", sample)
    everyday = sum(bool(re.match(_EVERYDAY[encoding], pair)) for pair in pairs)
    # An accent and the letter after it also form a valid pair, but such pairs do not come in runs.
    in_runs = re.search(rb"(?:%s){2}" % _EVERYDAY[encoding], sample)
    return bool(in_runs) and everyday >= max(_FEWEST_CHARACTERS, 0.95 * len(pairs))


def _decoded(sample: bytes, encoding: str) -> str | None:
    """A sample may end in the middle of a character."""
    with suppress(UnicodeError):
        return codecs.getincrementaldecoder(encoding)().decode(sample)
    return None
