import pytest
from rich.console import Console

from benchmarks import knowledge_updates, woz
from benchmarks.example_memory import Costs
from flink_memory import SentenceTransformerEmbedder
from jobs import three_sessions
from jobs.three_sessions import Choice
from tests.chat.parts import pairs_extractor


def test_only_superseding_facts_that_last_get_all_three_right():
    outcomes = three_sessions.run(SentenceTransformerEmbedder())
    right = {choice: outcome.right for choice, outcome in outcomes.items()}
    assert right[Choice("nothing")] == 0
    assert max(count for choice, count in right.items() if choice.keep == "transcripts") == 2
    assert set(outcomes[Choice("facts", on_conflict="append")].recalled["city"]) == {"Pune", "Berlin"}
    assert (right[Choice("facts")], outcomes[Choice("facts")].stored) == (3, 4)
    assert right[Choice("facts", facts="180d")] == 1
    assert right[Choice("facts", facts="180d", pin_allergy=True)] == 2
    console = Console(record=True, width=120)
    console.print(three_sessions.table(outcomes))
    assert console.export_text().count(" of 3") == len(three_sessions.CHOICES)


def question(text, answer, earlier, later):
    dated = {"2024/01/01 (Mon) 09:00": earlier, "2024/02/01 (Thu) 09:00": later}
    sessions = [{"date": date, "turns": [{"role": "user", "content": said}]} for date, said in dated.items()]
    return {"question": text, "answers": [answer], "evidence_sessions": sessions}


def test_the_knowledge_updates_benchmark_tells_its_outcomes_apart(client, model):
    questions = [
        question("How many bikes?", "three", "bikes=2", "bikes=3"),
        question("Which city?", "Graz", "city=Porto", "Graz is home now"),
        question("Which pet?", "newt", "I had a frog", "Now a newt, and pet_food=worms"),
        question("Which car?", "van", "I had a coupe", "Now a van"),
    ]
    model.replies = pairs_extractor
    plain, extracted = (
        knowledge_updates.measure(client, questions, Costs(), infer=infer) for infer in (False, True)
    )
    assert [extracted[outcome] for outcome in knowledge_updates.OUTCOMES] == [1, 1, 1, 1]
    assert plain["nothing kept"] == 0
    assert len(model.calls) == 8


@pytest.mark.parametrize(
    ("value", "labels", "expected"),
    [
        ("Thai food", ["greek", "thai"], "current"),
        ("Greek", ["greek", "thai"], "stale"),
        ("Greek", ["greek", "dontcare"], "stale"),
        ("any", ["thai"], "another value"),
        ("Thai", [], "invented"),
        (None, ["thai"], "missing"),
        (None, ["dontcare"], None),
    ],
)
def test_the_woz_benchmark_tells_its_outcomes_apart(value, labels, expected):
    assert woz.outcome(value, labels) == expected
