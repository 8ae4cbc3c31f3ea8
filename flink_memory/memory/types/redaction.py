"""The built-in mask for a set's `redact` option."""

from __future__ import annotations

import functools
import html
import re
import unicodedata
from collections.abc import Callable

#: What may be another way to write characters: a run outside ASCII, and the escapes of JSON, URLs and HTML.
_SPELLING = re.compile(
    r"[^\x00-\x7f]+|\\+(?:[nrtbf/]|u[0-9a-fA-F]{4})?|%(?:25)*(?i:0[9ad]|2[0-9a-f]|3[a-f]|[46]0|[57][b-f])"
    r"|&(?:amp;)*(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});"
)
#: A value in a URL's query or in a form, and in it a plus that stands for a space.
_QUERY_VALUE, _SPACE = re.compile(r"=[^\s&]+"), re.compile(r"(?<=[\w)])\+")
_ADDRESS = r"(?<![{0}.+%'-])[{0}.+%'-]+@[{0}-]+(?:{1}[{0}-]+)*{1}(?![\d_])[{0}][{0}-]+"
_LATIN = "0-9A-Za-z_\uff21-\uff3a\uff41-\uff5a"
# Chinese and Japanese keyboards type their own full stop for a dot. After a real dot, it ends the sentence.
_LATIN_EMAIL = re.compile("|".join(_ADDRESS.format(_LATIN, dot) for dot in (r"\.", "\u3002")))
_ANY_EMAIL = re.compile(_ADDRESS.format(r"\w", r"\."))
#: A UUID, a date with or without its time in ISO 8601, and other dates.
_KEPT = r"""(?<![A-Za-z\d]-)[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}(?![A-Za-z\d])
  | \d{4}[\u2013-]\d\d[\u2013-]\d\d(?!\d)
    (?:[T\ ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:[+-]\d\d:?\d\d)?(?!\d))?
  | (?:19|20)\d\d[./]\d\d?[./]\d\d?(?![./]?\d)
  | \d\d?(?:[./-]|\ -\ )\d\d?(?:[./-]|\ -\ )\d{4}(?!\d)"""
# Japanese keyboards type the long vowel's mark, or the middle dot, for a dash.
_DIGITS = r"\+?\(?\d(?:[ .()\u2013\u30fb\u30fc\uff70-]{0,2}\d){6,}"
#: A dash between spaces, or a Chinese or Japanese full stop, may part a range or two sentences. So it
#: joins only the digits of a number that begins, or is grouped, as a phone's or a card's is.
_GAP = r"(?:\ [\u2013-]\ |\u3002)"
_SPACED = rf"""(?<!\d[.,:])(?=\(?[+0]\d[\d ()-]{{0,20}}?{_GAP}\d)
    \(?\+?\d(?:(?:\)?{_GAP}|[ ()-]{{0,2}})\d){{8,}}
  | (?:\(\d{{3}}\)\ ?|\(?\d{{3}}\)?{_GAP})\d{{3}}{_GAP}\d{{4}}
  | 1\d\d(?:{_GAP}\d{{4}}){{2}}
  | [3-6]\d{{3}}(?:(?:{_GAP}\d{{4}}){{3}}|{_GAP}\d{{6}}{_GAP}\d{{5}})"""
#: Such a word makes no code of the number that follows it.
_LABEL = re.compile(r"(?<![A-Za-z])(?i:tel|fax|ph|(?:tele)?phone|telefon|mob(?:ile)?|cell)-?(?=[+(]?\d)")
_SLASHED = r"""(?:\+\d{1,3}\ ?|(?=0))\d{2,5}\ ?/\ ?\d{3,}(?:[ /-]\d{2,}){0,3}
  | \d{3}/\d{3}[/-]\d{4}
  | \d{4}(?:[/+]\d{4}){3}"""
#: A letter after a number makes it a code, unless it begins a phone's extension.
_END = r"(?:(?i:x|ext[n.]?\ ?)\d{1,6})?(?![A-Za-z\d])"
# What is kept comes first, so that its digits are never taken for part of a number.
_NUMBER = re.compile(
    rf"(?<![A-Za-z\d])(?:(?P<kept>{_KEPT})"
    rf"|(?<![A-Za-z\d]-)(?P<number>{_SLASHED}|{_SPACED}|{_DIGITS}){_END})",
    re.VERBOSE,
)
_NOT_A_PHONE = re.compile(
    r"""[12]\d{3}\s?[\u2013-]\s?[12]\d{3}   # a span of years
      | \d\d-[12]\d{3}\ -\ \d\d-[12]\d{3}   # a span of months
      | \d+\.\d+                            # a decimal
      | [1-9]\d{0,2}(?:[\s.]\d{3})*[\s.]000 # a round amount
      | \d{1,3}(?:\.\d{1,3}){3}             # an IPv4 address
      | \d{7}""",
    re.VERBOSE,
)


def redact_contact_details(text: str) -> str:
    """Mask e-mail addresses, phone numbers and card numbers. A set with `redact=True` uses this mask.

    The mask goes by shape, so it needs no country. It takes any run of eight or more digits, or of seven
    with a separator or a leading `+`, order numbers included. It reads full-width and invisible characters,
    and the escapes of JSON, URLs and HTML, as what they stand for. Dates, spans of years, decimals, round
    amounts, IPv4 addresses, UUIDs and codes such as `XK-12345678` stay, and so does a phone number that has
    the shape of one of those. Shorter numbers stay too, as do details that are spelled out.

    Args:
        text: The text to mask.

    Returns:
        The text with `[email]` in place of each address, `[card]` in place of each number that has 13 or
        more digits and no leading `+`, and `[phone]` in place of each other number that is masked.

    Example:
        ```python
        from flink_memory import redact_contact_details

        masked = redact_contact_details("Call +49 30 1234567 or write to ada@example.org by 2025-03-10.")
        assert masked == "Call [phone] or write to [email] by 2025-03-10."
        ```
    """
    # Latin addresses go first: in a script without spaces, the wider pattern would take the sentence.
    text = _replace(_LATIN_EMAIL, _latin_email, text)
    return _replace(_NUMBER, _number, _replace(_ANY_EMAIL, lambda match: "[email]", text))


def _replace(pattern: re.Pattern[str], label: Callable[[re.Match[str]], str | None], text: str) -> str:
    """Match the text as it reads, and put a label in the place of what was written there."""
    plain = _SPELLING.sub(lambda spelling: _reading(spelling[0]), text)
    if pattern is _NUMBER:  # In an address, a plus is itself.
        plain = _QUERY_VALUE.sub(lambda value: _SPACE.sub(" ", value[0]), plain)
        plain = _LABEL.sub(lambda word: " " * len(word[0]), plain)
    found = [(match, mask) for match in pattern.finditer(plain) if (mask := label(match))]
    spans = _spans(text) if found else []
    pieces, end = [], 0
    for match, mask in found:
        pieces += [text[end : spans[match.start()][0]], mask]
        end = spans[match.end() - 1][1]
    return "".join([*pieces, text[end:]])


def _spans(text: str) -> list[tuple[int, int]]:
    """Where each character of the text's reading is written."""
    spans: list[tuple[int, int]] = []
    end = 0
    for spelling in _SPELLING.finditer(text):
        spans += [(i, i + 1) for i in range(end, spelling.start())]
        if spelling[0].isascii():
            spans += [spelling.span()] * len(_reading(spelling[0]))
        else:
            spans += [(i, i + 1) for i, read in enumerate(map(_plain, spelling[0]), spelling.start()) if read]
        end = spelling.end()
    return spans + [(i, i + 1) for i in range(end, len(text))]


def _reading(spelling: str) -> str:
    """One character or none, for an escape and for each character of a run."""
    if spelling[0] == "%":
        return chr(int(spelling[-2:], 16))
    if spelling[0] == "&":
        meant = html.unescape(re.sub("^&(?:amp;)+", "&", spelling))
        return _plain(meant) if len(meant) == 1 else "&"
    if spelling[0] != "\\":
        return "".join(map(_plain, spelling))
    escape = spelling.lstrip("\\")
    return _plain(chr(int(escape[1:], 16))) if escape[1:] else {"": "\\", "/": "/"}.get(escape, "\n")


@functools.lru_cache(16_384)
def _plain(character: str) -> str:
    """Letters stay as they are, since only a letter of ASCII makes a code of the number beside it."""
    category = unicodedata.category(character)
    if category[0] == "M" or category == "Cf":
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    usual = unicodedata.normalize("NFKC", character)
    if len(usual) == 1 and usual.isascii() and not usual.isalnum():
        return usual
    return "\u2013" if category == "Pd" or character == "\u2212" else character


def _latin_email(match: re.Match[str]) -> str | None:
    before = match.string[max(match.start() - 1, 0) : match.start()]
    return None if before.isalpha() and before < "\u0e00" else "[email]"


def _number(match: re.Match[str]) -> str | None:
    # A whole number that has been a float is no decimal.
    if match["kept"] or _NOT_A_PHONE.fullmatch(number := re.sub(r"^(\d+)\.0$", r"\1", match["number"])):
        return None
    digits = sum(character.isdigit() for character in number)
    return None if digits < 7 else "[card]" if digits >= 13 and match[0][0] != "+" else "[phone]"
