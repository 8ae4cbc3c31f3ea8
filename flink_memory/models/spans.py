"""Constrained decoding: a local model completes lines of `label: value`, and can only copy each value.

All the labels are tried side by side, as branches of one prompt, so a text takes two or three steps of the
model, however many lines it gives.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# In scripts with no spaces, any character can begin or end a value.
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963])+[+#%]*")
#: The longest value that starts at a word: four words, within a clause.
_REACH = re.compile(rf"[{_UNSPACED}]{{1,8}}|(?:\S{{1,40}}(?<![,;!?])(?<!\w{{3}}\.) ){{0,3}}\S{{1,60}}")
#: How many values are followed in one step, and how likely the first token of each must be.
_BRANCHES, _LEAST = 5, 0.08
#: A list goes on where a comma is this likely, up to this many values.
_COMMA, _LIST = 0.25, 8

#: Runs branches of tokens after the prompt. For each, the probabilities of the token after each of its own.
Step = Callable[[list[list[int]]], Sequence[Any]]


@dataclass(frozen=True)
class Span:
    """A value that the model would write after a label."""

    label: str
    value: str
    #: The index of the text that it is copied from, and its place there.
    text: int
    start: int
    #: How likely the model is to write this value after the label, and not another or `none`.
    probability: float
    #: How likely the model is to choose this label for its first line.
    prior: float


class _Line(NamedTuple):
    """A line so far, which a value can follow."""

    label: str
    tokens: list[int]
    prior: float
    following: Any = None
    probability: float = 1.0


class _Start(NamedTuple):
    """The longest value from one place, in one letter case."""

    text: int
    start: int
    tokens: list[int]
    #: For the index of each token that ends a word, the length of the value up to there.
    ends: dict[int, int]


class SpanSearch:
    def __init__(self, tokenizer: Any, end_tokens: Collection[int], texts: Sequence[str]) -> None:
        self._tokenizer = tokenizer
        self._texts = texts
        self._comma = self._encode(",")[-1]
        self._stops = [*end_tokens, self._encode("\n")[-1], self._comma]
        self._places = list(self._starts())

    def run(self, labels: Mapping[str, bool], step: Step) -> list[Span]:
        """`labels` tells which take a list. The first step gives the prompt's last token first."""
        heads = [self._encode(f"{label}:") for label in labels]
        opening, *after = step(heads)
        lines = [
            _Line(label, head, _likelihood(head, [opening[0], *following]), following[-1])
            for label, head, following in zip(labels, heads, after, strict=True)
        ]
        spans: dict[tuple[str, int, int], Span] = {}
        for _ in range(_LIST):
            chosen = self._likeliest(lines, spans)
            if not chosen:
                break
            lines = []
            stepped = step([line.tokens + start.tokens for _, line, start in chosen])
            for (first, line, start), following in zip(chosen, stepped, strict=True):
                following = following[len(line.tokens) :]
                rest, last = self._best_end(start, following)
                value = self._texts[start.text][start.start : start.start + start.ends[last]]
                probability = min(first * rest, line.probability)
                span = Span(line.label, value, start.text, start.start, probability, line.prior)
                spans[line.label, start.text, start.start] = span
                if labels[line.label] and min(probability, following[last, self._comma]) > _COMMA:
                    tokens = [*line.tokens, *start.tokens[: last + 1], self._comma]
                    lines.append(line._replace(tokens=tokens, probability=probability))
            stepped = step([line.tokens for line in lines]) if lines else []
            lines = [line._replace(following=rows[-1]) for line, rows in zip(lines, stepped, strict=True)]
        return list(spans.values())

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _starts(self) -> Iterator[list[_Start]]:
        """For each word, its spellings: a model writes "Texas" for "texas"."""
        seen = set()
        for index, text in enumerate(self._texts):
            for word in _WORD.finditer(text):
                longest = (_REACH.match(text, word.start()) or word)[0]
                lengths = {inner.end() for inner in _WORD.finditer(longest)}
                longest = longest[: max(lengths)]
                if longest in seen:
                    continue
                seen.add(longest)
                spellings = dict.fromkeys([longest, longest.lower(), longest.title()])
                yield [
                    start
                    for spelling in spellings
                    if len(spelling) == len(longest)
                    and (start := self._start(index, word.start(), spelling, lengths)).ends
                ]

    def _start(self, text: int, start: int, spelling: str, lengths: set[int]) -> _Start:
        encoded = self._tokenizer(f" {spelling}", add_special_tokens=False, return_offsets_mapping=True)
        # Several tokens can share one character, and the last of them ends it.
        last = {end - 1: index for index, (_, end) in enumerate(encoded["offset_mapping"])}
        return _Start(text, start, encoded["input_ids"], {last[n]: n for n in lengths if n in last})

    def _likeliest(
        self, lines: Sequence[_Line], found: Collection[tuple[str, int, int]]
    ) -> list[tuple[float, _Line, _Start]]:
        options = []
        for line in lines:
            following = line.following.numpy()
            for spellings in filter(None, self._places):
                best = max(spellings, key=lambda start: following[start.tokens[0]])
                first = float(sum(following[token] for token in {start.tokens[0] for start in spellings}))
                if first >= _LEAST and (line.label, best.text, best.start) not in found:
                    options.append((first, line, best))
        # The same words often fit several labels, and the model's own choice of label tells them apart.
        return sorted(options, key=lambda option: -option[0] * option[1].prior ** 0.25)[:_BRANCHES]

    def _best_end(self, start: _Start, following: Any) -> tuple[float, int]:
        """How likely the value is after its first token, and the index of its last."""
        so_far, options = 1.0, []
        for index, token in enumerate(start.tokens):
            so_far *= float(following[index - 1, self._in_any_case(token)].sum()) if index else 1.0
            if index in start.ends:
                options.append((so_far * float(following[index, self._stops].sum()), index))
        return max(options)

    def _in_any_case(self, token: int) -> list[int]:
        """A model may write "Bank of Lyon" where the branch has "Bank Of Lyon"."""
        piece = self._tokenizer.decode([token])
        spellings = map(self._encode, (piece.lower(), piece.title()))
        return list({token, *(tokens[0] for tokens in spellings if len(tokens) == 1)})


def _likelihood(tokens: list[int], before_each: Sequence[Any]) -> float:
    return math.prod(float(row[token]) for token, row in zip(tokens, before_each, strict=False))
