"""What a support worker meets: navigation, stale tabs, slow and failed saves, and the keyboard."""

import asyncio
import re
import threading
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from flink_memory import Fact, ModelUnavailableError
from flink_memory.testing import HashingEmbedder, facts_reply
from tests.conftest import day, values
from tests.inspector.test_page import bar, press

pytestmark = pytest.mark.cluster


def search(page, query):
    page.fill("#query", query)
    page.press("#query", "Enter")


def test_back_and_reload_bring_each_view_back(priya, visit):
    page = visit("")
    expect(page.locator("#title")).to_have_text("amara")
    page.locator("#keys .row", has_text="priya").click()
    bar(page, "Berlin").click()
    page.fill("#as-of", "2025-01-20T12:00")
    expect(page.locator("#list")).to_contain_text("Pune")

    page.reload()
    expect(page.locator("#as-of")).to_have_value("2025-01-20T12:00")
    expect(page.locator("#list")).to_contain_text("Pune")
    expect(page.locator("#details h2")).to_have_text("Berlin")
    page.go_back()
    expect(page.locator("#details")).to_contain_text("Choose a memory")
    expect(page.locator("#title")).to_have_text("priya")
    page.go_back()
    expect(page.locator("#title")).to_have_text("amara")


def test_a_corrected_facts_source_is_the_correction(priya, visit):
    page = visit()
    bar(page, "Berlin").click()
    press(page, "Correct")
    page.keyboard.type("Hamburg\n")

    expect(page.locator("#details dl")).to_contain_text("a correction, made 18 Aug 2025")
    expect(page.locator("#details blockquote")).to_have_count(0)
    page.locator("#details ol .row", has_text="Berlin").click()
    expect(page.locator("#details blockquote")).to_contain_text("moved to Berlin")


@pytest.mark.parametrize("button", ["End", "Delete", "Pin"])
def test_an_older_tab_is_told_that_the_fact_has_changed(priya, visit, button):
    page = visit()
    bar(page, "Berlin").click()
    priya.update(priya.get(filters={"attribute": "city"})[0].id, "Hamburg")
    press(page, button)

    expect(page.get_by_role("alert")).to_contain_text("has changed")
    expect(page.locator("#details h2")).to_have_text("Hamburg")
    assert [(f.fact_value, f.pinned) for f in priya.get(filters={"attribute": "city"})] == [
        ("Hamburg", False)
    ]


def test_unpinning_a_fact_past_its_retention_asks_first(client, clock, visit):
    notes = client.for_key("priya").get_memory_set("notes", retention={"facts": "10d"})
    notes.add([Fact("old", "figs", pinned=True)], at=day(0))
    clock.set(day(100))
    notes.add(Fact("new", "dates", pinned=True))
    page = visit()
    bar(page, "dates").click()
    press(page, "Unpin")
    expect(page.locator("#toast")).to_have_text("Unpinned.")

    bar(page, "figs").click()
    press(page, "Unpin")
    expect(page.locator("dialog")).to_contain_text("expires at once")
    assert notes.size == 2
    press(page, "Unpin", "dialog")
    expect(bar(page, "figs")).to_have_count(0)


def test_a_deletion_lists_all_that_goes_with_it(priya, visit):
    priya.update(priya.get(filters={"attribute": "city"})[0].id, "Hamburg")
    page = visit()
    bar(page, "Hamburg").click()
    press(page, "Delete")

    expect(page.locator("dialog li")).to_have_count(2)
    expect(page.locator("dialog")).to_contain_text("earlier wording city: Berlin")
    expect(page.locator("dialog")).to_contain_text("source text Big news")
    assert "city: Hamburg" in values(priya.get())


def test_a_shared_fact_that_two_keys_stated_goes(client, clock, visit):
    for key in ("ada", "bo"):
        clock.advance(days=1)
        desk = client.for_key(key).get_memory_set("desk", scope="agent")
        desk.add(Fact("closes", "ten"))
    page = visit("#key=")
    bar(page, "ten").click()
    press(page, "End")
    press(page, "Undo End")
    expect(page.locator("#list .row")).to_have_count(1)
    press(page, "Delete")
    expect(page.locator("dialog")).to_contain_text("written by bo")
    press(page, "Delete", "dialog")

    expect(page.locator("#empty")).to_be_visible()
    assert desk.get() == []


@pytest.fixture
def embedding(monkeypatch):
    """Lets a test hold the embedder back, or take it down."""
    state, embed = (
        {"free": threading.Event(), "down": False, "done": threading.Event()},
        HashingEmbedder.avectors,
    )
    state["free"].set()

    async def avectors(self, texts, **options):
        await asyncio.to_thread(state["free"].wait, 60)
        if state["down"]:
            raise ModelUnavailableError("The embedder is down.")
        return await embed(self, texts, **options)

    monkeypatch.setattr(HashingEmbedder, "avectors", avectors)
    yield state
    state["free"].set()


def test_a_slow_save_shows_progress_and_cancel_saves_nothing(priya, visit, embedding):
    page = visit()
    bar(page, "Berlin").click()
    expect(page.locator("#details")).to_contain_text("History")
    press(page, "Correct")
    embedding["free"].clear()
    with page.expect_response("**/api/correct"):
        page.keyboard.type("Hamburg\n")
        expect(page.locator("#details progress")).to_be_visible()
        press(page, "Cancel")
        expect(page.locator("#toast")).to_contain_text("Nothing was saved")
        embedding["free"].set()

    assert "city: Berlin" in values(priya.get())


def test_a_failed_save_keeps_the_text_for_another_try(priya, visit, embedding):
    page = visit()
    bar(page, "Berlin").click()
    press(page, "Correct")
    embedding["down"] = True
    page.keyboard.type("Hamburg\n")
    expect(page.get_by_role("alert")).to_contain_text("down")
    expect(page.get_by_label("New value")).to_have_value("Hamburg")

    embedding["down"] = False
    press(page, "Try again", "main")
    expect(bar(page, "Hamburg")).to_be_visible()


def test_a_search_is_made_again_after_a_change(priya, visit):
    page = visit()
    search(page, "city")
    page.locator("#list .row", has_text="city: Berlin").click()
    press(page, "Correct")
    page.keyboard.type("Hamburg\n")
    page.locator("#list .row", has_text="city: Hamburg").click()
    press(page, "Delete")
    press(page, "Delete", "dialog")

    expect(page.locator("#toast")).to_have_text("Deleted.")
    expect(page.locator("#list-title")).to_contain_text("Best matches")
    expect(page.locator("#found")).not_to_contain_text(re.compile("Hamburg|Berlin"))


def test_correcting_one_value_to_another_that_exists_leaves_one(priya, visit):
    priya.add(Fact("allergy", "kiwi"))
    page = visit()
    bar(page, "kiwi").click()
    press(page, "Correct")
    page.keyboard.type("Peanuts\n")

    expect(page.locator("#toast")).to_contain_text("Corrected")
    expect(page.locator("#list .row", has_text="allergy")).to_have_count(1)


def test_an_unknown_key_says_so_and_one_that_wrote_only_to_shared_sets_is_found(client, priya, visit):
    client.for_key("quiet").get_memory_set("desk", scope="agent").add(Fact("closes", "ten"))
    page = visit("#key=s:nobody")
    expect(page.locator("#blank")).to_contain_text("No such key")
    expect(page.locator("#owner")).to_be_hidden()

    page.keyboard.type("/qui\n")
    expect(page.locator("#empty")).to_have_text("This key has written only to shared sets.")
    press(page, "desk (shared)", "#sets")
    expect(bar(page, "ten")).to_be_visible()


def test_a_dense_timeline_has_whole_labels_with_years(client, clock, visit):
    clock.set(day(1500))
    profile = client.for_key("priya").get_memory_set("profile")
    profile.add([Fact("city", f"Town {n}") for n in range(60)], at=[day(24 * n) for n in range(60)])
    page = visit()
    expect(page.locator(".bar")).to_have_count(60)
    expect(page.locator(".tick").first).to_have_text(re.compile(r"\b202\d$"))
    expect(page.locator(".bar.narrow").first).to_have_text("Town 0Jan 2025")

    boxes = [label.bounding_box() for label in page.locator(".bar.narrow > span").all()]
    boxes.sort(key=lambda box: (box["y"], box["x"]))
    assert all(box["width"] > 60 for box in boxes)
    assert all(a["y"] < b["y"] or a["x"] + a["width"] <= b["x"] for a, b in pairwise(boxes))


def test_the_focus_stays_near_each_action(priya, visit):
    page = visit()
    focus = page.locator(":focus")
    page.locator("#list .row", has_text="Berlin").press("Enter")
    page.get_by_role("button", name="Pin", exact=True).press("Enter")
    expect(focus).to_have_text("Unpin")
    page.get_by_role("button", name="Correct").press("Enter")
    page.keyboard.type("Hamburg\n")
    expect(focus).to_have_text("Correct")
    page.get_by_role("button", name="End", exact=True).press("Enter")
    expect(focus).to_have_text("Undo End")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#yes")).to_be_enabled()
    page.locator("#yes").press("Enter")
    expect(page.locator("#toast")).to_have_text("Deleted.")
    expect(page.locator("#found :focus")).to_have_count(1)

    page.locator("#earlier").press("Enter")
    page.locator("#now").press("Enter")
    expect(page.locator("#timeline :focus")).to_have_count(1)


def test_a_fact_is_added_and_an_end_is_undone(priya, visit):
    page = visit()
    press(page, "Add fact", "main")
    page.keyboard.type("pet")
    page.keyboard.press("Tab")
    page.keyboard.type("cat\n")
    expect(page.locator("#details h2")).to_have_text("cat")

    bar(page, "Berlin").click()
    press(page, "End")
    press(page, "Undo End")
    expect(page.locator("#toast")).to_have_text("It holds again.")
    [berlin] = priya.get(filters={"attribute": "city"})
    assert (berlin.valid_from, berlin.valid_to, priya.size) == (day(199), None, 4)
    bar(page, "Pune").click()
    expect(page.get_by_role("button", name="Undo End")).to_have_count(0)


def test_new_memories_appear_by_themselves(client, priya, model, visit):
    page = visit()
    expect(bar(page, "Berlin")).to_be_visible()
    model.replies = facts_reply(Fact("pet", "cat"))
    priya.add("I have a cat.")
    client.for_key("zoe").get_memory_set("profile")

    expect(bar(page, "cat")).to_be_visible()
    expect(page.locator("#keys")).to_contain_text("zoe")
