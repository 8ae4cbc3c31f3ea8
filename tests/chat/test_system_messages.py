"""A system message that is put again and again is kept once."""

import pytest

from flink_memory import ChatMessage, Memory
from tests.chat.parts import contents, size, turn
from tests.conftest import day


def system(text, **fields):
    return ChatMessage("system", text, **fields)


def instructions(history):
    return [message.content for message in history.get_all() if message.role == "system"]


@pytest.mark.parametrize("at_once", [True, False])
def test_opening_messages_stay_where_they_are_and_push_nothing_out(memory, at_once):
    turns = [
        [system("Be brief. " * 20, at=day(n)), {"role": "developer", "content": "Be kind."}, *turn(n)]
        for n in range(10)
    ]
    for batch in [[message for one in turns for message in one]] if at_once else turns:
        memory.chat_memory(token_limit=200).put_messages(batch)
    said = [message for n in range(10) for message in turn(n)]
    assert contents(memory.chat_memory().get()) == ["Be brief. " * 20, "Be kind.", *contents(said)]


def test_a_later_one_moves_to_the_end_from_any_segment_and_is_counted_once():
    said = [message for n in range(4) for message in turn(n, "word " * 2000)]
    history = Memory.from_defaults(token_limit=size([*said, system("Be brief.")]))
    for number in range(4):
        history.put_messages([said[2 * number], system("Be brief."), said[2 * number + 1]])
    assert history.get_all() == [*said[:-1], system("Be brief."), said[-1]]


def test_a_note_in_between_is_kept_and_brings_no_second_copy():
    history = Memory.from_defaults()
    for number in range(5):
        history.put_messages([system("Be brief."), *turn(number)])
        if number == 2:
            history.put(system("The customer has signed in."))
    assert instructions(history) == ["Be brief.", "The customer has signed in."]


def test_an_instruction_that_was_replaced_can_take_over_again():
    history = Memory.from_defaults()
    for number, mode in enumerate(["Sell.", "Support.", "Sell.", "Sell.", "Support.", "Sell."]):
        history.put_messages([system(mode), *turn(number)])
        assert instructions(history)[-1] == mode
    assert instructions(history) == ["Sell.", "Support.", "Sell."]


def test_what_people_repeat_is_kept():
    history = Memory.from_defaults()
    history.put_messages([system("Yes"), "Yes", "Yes", ChatMessage("assistant", "Yes")])
    assert len(history.get()) == 4
