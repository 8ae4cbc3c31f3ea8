"""What `MemorySet.add` returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, get_args

#: Most telling first: of several things that hold for an item or a call, the first is reported.
Outcome = Literal[
    "added", "queued", "ended", "erased", "not-allowed", "already-known", "masked", "nothing-stated"
]


def most_telling(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=get_args(Outcome).index, default="nothing-stated")


class AddResult(list[str]):
    """The list of ids that `MemorySet.add` returns, which also tells what became of each item.

    | Outcome | Meaning |
    |---|---|
    | `"added"` | The item gave a new fact, or was stored as given. |
    | `"queued"` | The text waits for a background task. Its own id is in the list. |
    | `"ended"` | The text said that a fact no longer holds, and gave no new one. |
    | `"erased"` | The set, or the fact that the text repeats, was erased while the model was reading. |
    | `"not-allowed"` | A fact was scored below `min_reusability`, or its attribute is not declared. |
    | `"already-known"` | The set has the fact, or an earlier call had the same `idempotency_key`. |
    | `"masked"` | `redact` took something out of the text, and the rest stated no fact. |
    | `"nothing-stated"` | The model found no fact, or the item is blank or is not a user's message. |

    Args:
        ids: The ids.
        outcomes: One outcome for each item.

    Attributes:
        outcomes: One outcome for each item, in the order of the items.

    Example:
        ```python
        from tempfile import mkdtemp

        from flink_memory import Fact, MemoryClient
        from flink_memory.testing import HashingEmbedder

        with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
            profile = client.for_key("customer-1").get_memory_set("profile")
            profile.add(Fact("city", "Berlin"))

            again = profile.add(Fact("city", "berlin"))
            assert again == [] and again.reason == "already-known"
        ```
    """

    def __init__(self, ids: Iterable[str] = (), outcomes: Iterable[Outcome] = ()) -> None:
        super().__init__(ids)
        self.outcomes = list(outcomes)

    @property
    def reason(self) -> Outcome:
        """The outcome of the whole call: of its items' outcomes, the one that comes first in the table."""
        return most_telling(self.outcomes)
