"""Text to keyword ids. Stored points hold these ids, so a change here is a change of format."""

from __future__ import annotations

import functools
import re
import unicodedata
import zlib
from typing import NamedTuple

import Stemmer

from flink_memory.memory.storage.english import BASE_FORMS, STOP_WORDS
from flink_memory.memory.types.normalizing import normalized

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul are matched by characters and pairs of characters.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
_EMOJI = "\U0001f300-\U0001f3fa\U0001f400-\U0001faff"
# Accents, the vowel points of Hebrew and Arabic, and the soft hyphen: writers may as well leave them out.
_OPTIONAL = "\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u0670"
# `\w` lacks the vowel signs of the Indic scripts.
_WORD = rf"(?:[^\W_{UNSPACED}]+|[{_OPTIONAL}\u0900-\u0963\u0966-\u0dff])+"
_TOKEN = re.compile(rf"([{UNSPACED}]+|[{_EMOJI}])|({_WORD}(?:[-\u2010-\u2013_/.:'\u2019]{_WORD})*)")
_WORDS = re.compile(_WORD).findall
_RUNS = re.compile(r"\d+|\D+").findall
_HAS_DIGIT = re.compile(r"\d").search
_MARKS = re.compile(f"[{_OPTIONAL}]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_LONGEST = 128
#: A text is often searched for, then added, then ranked. So the keywords of the latest short texts are kept.
_KEPT_TEXTS, _KEPT_LENGTH = 1024, 500

# A word's script chooses its stemmer. The English one also takes the plural off many other Latin words.
_ENGLISH = Stemmer.Stemmer("english", 0)
_STEMMERS = {
    script: Stemmer.Stemmer(language, 0)
    for script, language in {
        "CYRILLIC": "russian",
        "GREEK": "greek",
        "ARABIC": "arabic",
        "DEVANAGARI": "hindi",
    }.items()
}
_SPEAKER = 0x5BD1E995
_IS_QUANTITY = re.compile(r"\d{1,2}(?:st|nd|rd|th)?s?|(?:19|20)\d\ds?").fullmatch


class _Keywords(NamedTuple):
    """Distinct ids, in order of first use."""

    all: tuple[int, ...]
    #: Without the lone characters.
    words: tuple[int, ...]
    codes: tuple[int, ...]


def keywords(text: str) -> list[int]:
    """The distinct keyword ids of a text, in order of first use."""
    return list(_keywords(text).all)


def query_keywords(text: str, most: int) -> tuple[list[int], set[int]]:
    """At most so many keywords, and the codes among them. Codes come first, and lone characters last."""
    found = _keywords(text)
    return list(dict.fromkeys(found.codes + found.words + found.all))[:most], set(found.codes)


def speaker_keywords(text: str) -> list[int]:
    """The ids that stand for the words of a text as a speaker's name, and not as something said."""
    return [term ^ _SPEAKER for term in _keywords(text).words]


def _keywords(text: str) -> _Keywords:
    return _read_lately(text) if len(text) <= _KEPT_LENGTH else _read_last(text)


def _read(text: str) -> _Keywords:
    every: list[int] = []
    words: list[int] = []
    codes = []
    for unspaced, spaced in _TOKEN.findall(normalized("NFKC", text).casefold()):
        if spaced:
            is_code, terms = _cached(spaced) if len(spaced) <= _LONGEST else _spaced(spaced)
            if is_code:
                codes.append(terms[0])
        else:
            terms = tuple(_id(unspaced[i : i + 2]) for i in range(max(len(unspaced) - 1, 1)))
        words += terms
        every += terms
        if unspaced:
            every += map(_id, unspaced)
    return _Keywords(tuple(dict.fromkeys(every)), tuple(dict.fromkeys(words)), tuple(dict.fromkeys(codes)))


_read_lately = functools.lru_cache(_KEPT_TEXTS)(_read)
#: A long text is read again for each fact that is drawn from it.
_read_last = functools.lru_cache(4)(_read)


def _spaced(token: str) -> tuple[bool, tuple[int, ...]]:
    """A word, or words joined by punctuation: whether it is a code, and its keywords.

    A code's first keyword is the whole of it. `XK-42`, `xk42` and `XK 42` all give `xk` and `42`.
    """
    if token.endswith(("n't", "n\u2019t")):
        return False, ()
    words = _WORDS(token.removesuffix("'s").removesuffix("\u2019s"))
    if _HAS_DIGIT(token):
        # A hash has so many runs of digits and letters that they would only match by chance.
        runs = [run for word in words if len(parts := _RUNS(word)) <= 3 for run in parts]
        pieces = [piece for piece in ("".join(words), *words, *runs) if piece not in STOP_WORDS]
        terms = tuple(_id(_plain(piece) if _HAS_DIGIT(piece) else _stem(piece)) for piece in pieces)
        return not _IS_QUANTITY(pieces[0]), terms
    if len(words) > 1 and "'" not in token and "\u2019" not in token:
        words.append("".join(words))
    return False, tuple(_id(_stem(word)) for word in words if word not in STOP_WORDS)


_cached = functools.lru_cache(30_000)(_spaced)


def _stem(word: str) -> str:
    word = word[:_LONGEST]
    if not word.isascii():
        if stemmer := _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0]):
            return _plain(stemmer.stemWord(_MARKS.sub("", word))) or word
        word = _plain(word)
    return _ENGLISH.stemWord(BASE_FORMS.get(word, word))


def _plain(word: str) -> str:
    if word.isascii():
        return word
    return _MARKS.sub("", normalized("NFD", word)).translate(_PLAIN_LETTERS)


def _id(term: str) -> int:
    return zlib.crc32(term.encode())
