"""The built-in mask for a set's `redact` option."""

from __future__ import annotations

import re

_EMAIL = re.compile(r"(?<![\w.+%'-])[\w.+%'-]+@[\w-]+(?:\.[\w-]+)*\.[^\W\d_][\w-]+", re.ASCII)
_WIDE_EMAIL = re.compile(_EMAIL.pattern)
_DATE = r"\d{4}-\d\d-\d\d(?!\d)|\d\d?[./-]\d\d?[./-]\d{4}(?!\d)"
# A blank or a dash may be of any kind: text pasted from a page has the ones that do not break.
_DIGITS = r"\+?\(?\d(?:[ .()\u00a0\u2009\u202f\u2010-\u2013-]{0,2}\d){6,}"
# Dates come first, so that their digits are never taken for part of a number.
_NUMBER = re.compile(rf"(?<![A-Za-z\d])(?:(?P<date>{_DATE})|(?<![A-Za-z\d]-){_DIGITS}(?![A-Za-z\d]))")
_NOT_A_PHONE = re.compile(
    r"""[12]\d{3}\s?[\u2013-]\s?[12]\d{3}   # a span of years
      | \d+\.\d+                            # a decimal
      | [1-9]\d{0,2}(?:[\s.]\d{3})*[\s.]000 # a round amount
      | \d{1,3}(?:\.\d{1,3}){3}             # an IPv4 address
      | \d{7}""",
    re.VERBOSE,
)


def redact_contact_details(text: str) -> str:
    """Mask e-mail addresses, phone numbers and card numbers. A set with `redact=True` uses this mask.

    The mask goes by shape, so it needs no country. It takes any run of eight or more digits, or of seven
    with a separator or a leading `+`, order numbers included. Dates, spans of years, decimals, round amounts,
    IPv4 addresses and codes such as `XK-12345678` stay, and so does a phone number that has the shape of one
    of those. Shorter numbers stay too, as do details that are spelled out or split by slashes.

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
    return _NUMBER.sub(_mask_number, _WIDE_EMAIL.sub("[email]", _mask_ascii_emails(text)))


def _mask_ascii_emails(text: str) -> str:
    """Take ASCII addresses first: in a script without spaces, the wide pattern would take the sentence."""

    def mask(match: re.Match[str]) -> str:
        before = text[max(match.start() - 1, 0) : match.start()]
        return match[0] if before.isalpha() and before < "\u0e00" else "[email]"

    return _EMAIL.sub(mask, text)


def _mask_number(match: re.Match[str]) -> str:
    if match["date"] or _NOT_A_PHONE.fullmatch(match[0]):
        return match[0]
    digits = sum(character.isdigit() for character in match[0])
    return "[card]" if digits >= 13 and not match[0].startswith("+") else "[phone]"
