"""The terminal. Results go to `out`; notes, questions, progress and errors go to `err`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from rich.console import Console

from flink_memory.cli.exits import DeclinedError
from flink_memory.inputs import exact_json

#: Control characters, and those that turn the direction of the text that follows.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


#: Neither reads text as markup. To style something, print a `rich.text.Text`.
out = _Console(markup=False, emoji=False, highlight=False)
err = _Console(markup=False, emoji=False, highlight=False, stderr=True)


def harmless(text: object) -> str:
    """Text with its control characters spelt out, so that a terminal shows them and does not obey them."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def note(text: str, style: str | None = None) -> None:
    err.print(harmless(text), style=style, soft_wrap=True)


def say(text: str) -> None:
    out.print(harmless(text), soft_wrap=True)


def json_bytes(value: Any) -> bytes:
    """One line of UTF-8, with every control character escaped."""
    text = exact_json.dumps(value, option=orjson.OPT_APPEND_NEWLINE).decode()
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def json_line(value: Any) -> None:
    sys.stdout.buffer.write(json_bytes(value))


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def confirm(question: str, *, yes: bool) -> None:
    """Returns only if the user agrees, or has given --yes."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise DeclinedError(f"{question}\nThere is no terminal to ask at, so nothing was changed. Add --yes.")
    err.print(harmless(question), "[y/N] ", end="", soft_wrap=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise DeclinedError("Nothing was changed.")


@contextmanager
def progress(label: str, total: int | None, *, hidden: bool = False) -> Iterator[Callable[[int], None]]:
    """A bar, if stderr is a terminal. Gives the function to call with how much is done."""
    from rich.progress import Progress

    with Progress(
        console=err, transient=True, redirect_stdout=False, disable=hidden or not err.is_terminal
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
