"""The page in headless Chromium, which must be on PATH."""

import re

import pytest
from playwright.sync_api import expect

from flink_memory import Fact
from flink_memory.testing import facts_reply
from tests.conftest import values

pytestmark = pytest.mark.cluster
expect.set_options(timeout=20_000)

MARKUP = "<img src=x onerror=alert(1)></script><b>bold</b> &amp;"


def bar(page, value):
    return page.locator(".bar", has_text=value)


def press(page, name, inside="#details"):
    page.locator(inside).get_by_role("button", name=name, exact=True).click()


def test_pune_ends_where_berlin_begins(priya, visit):
    page = visit()
    expect(page.locator(".lane > .label")).to_have_text(["city", "diet", "allergy"])
    pune, berlin = bar(page, "Pune").bounding_box(), bar(page, "Berlin").bounding_box()
    assert pune["y"] == berlin["y"] and 0 <= berlin["x"] - pune["x"] - pune["width"] <= 3


def test_as_of_moves_the_bars_the_list_and_the_search(priya, visit):
    page = visit()
    expect(page.locator("#list")).to_contain_text("Berlin")
    page.fill("#as-of", "2025-01-20T12:00")
    expect(page.locator(".bar.holds bdi")).to_have_text(["Pune", "vegetarian"])
    expect(page.locator("#list .text")).to_have_text(["diet: vegetarian", "city: Pune"])
    page.fill("#query", "city")
    page.press("#query", "Enter")
    expect(page.locator("#list .row").first).to_have_text(re.compile(r"^-?\d+\.\d\dcity: Pune"))
    assert page.text_content("#context") == priya.context("city")
    page.locator("#scrub").press("End")
    expect(page.locator("#list .row").first).to_contain_text("city: Berlin")


def test_details_show_source_session_expiry_and_history(priya, visit):
    page = visit()
    bar(page, "Berlin").click()
    expect(page.locator("#details blockquote")).to_have_text("Big news: I've just moved to Berlin!")
    expect(page.locator("#details dl")).to_contain_text("Sessionday-200Expiresnever")
    expect(page.locator("#details ol bdi")).to_have_text(["Pune", "Berlin"])


def test_correct_pin_end_delete_and_forget(client, priya, visit):
    page = visit()
    bar(page, "Berlin").click()
    press(page, "Correct")
    page.keyboard.type("Hamburg\n")
    expect(bar(page, "Hamburg")).to_be_visible()
    press(page, "Pin")
    expect(bar(page, "Hamburg")).to_contain_text("pinned")
    assert [item.fact_value for item in priya.get() if item.pinned] == ["peanuts", "Hamburg"]
    press(page, "End")
    expect(page.locator("#list .row")).to_have_count(2)

    bar(page, "vegetarian").click()
    press(page, "Delete")
    page.keyboard.press("Enter")
    assert priya.size == 2
    press(page, "Delete")
    press(page, "Delete", "dialog")
    expect(bar(page, "vegetarian")).to_have_count(0)
    assert values(priya.get()) == ["allergy: peanuts"]

    press(page, "Forget key", "main")
    press(page, "Forget", "dialog")
    expect(page.locator("#keys .name")).to_have_text(["amara", "jonas", "mei", "rafael"])
    assert client.for_key("priya").list_memory_sets() == []


def test_delete_a_set(client, priya, visit):
    client.for_key("priya").get_memory_set("notes")
    page = visit()
    expect(page.locator("#empty")).to_have_text("Nothing is remembered in this set.")
    press(page, "Delete set", "main")
    press(page, "Delete set", "dialog")
    expect(bar(page, "Berlin")).to_be_visible()
    assert client.for_key("priya").list_memory_sets() == ["profile"]


def test_markup_is_shown_as_text_everywhere(client, model, visit):
    model.replies = facts_reply(Fact("note", MARKUP))
    memories = client.for_key(MARKUP).get_memory_set(MARKUP)
    memories.add(MARKUP, {"session": MARKUP, MARKUP: MARKUP})
    memories.add(Fact("<b>lane</b>", "x"))
    page = visit("")
    bar(page, "bold").click()
    page.fill("#query", MARKUP)
    page.press("#query", "Enter")
    press(page, "Delete")
    for part in ("#keys", "#title", "#sets", "#lanes", "#list", "#context", "blockquote", "dl", "dialog"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("img, b")).to_have_count(0)


def test_read_only_offers_no_change(priya, visit):
    page = visit(read_only=True)
    bar(page, "Berlin").click()
    expect(page.locator("#details")).to_contain_text("History")
    expect(page.get_by_role("button", name=re.compile("^(Correct|Pin|End|Delete|Forget)"))).to_have_count(0)


def test_keys_are_paged_and_found_from_the_keyboard(client, priya, visit):
    for number in range(60):
        client.for_key(number).get_memory_set("profile")
    page = visit("")
    expect(page.locator("#key-count")).to_have_text("1–50 of 65 keys")
    page.get_by_label("Next keys").click()
    expect(page.locator("#keys .row")).to_have_count(15)
    page.keyboard.type("/PRI\n")
    expect(page.locator("#title")).to_have_text("priya")
    page.reload()
    expect(bar(page, "Berlin")).to_be_visible()


def test_a_narrow_window_does_not_scroll_sideways(priya, visit):
    priya.add("x" * 500, infer=False)
    page = visit()
    page.set_viewport_size({"width": 340, "height": 700})
    page.locator("#list .row").first.click()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 340


def test_an_empty_store_and_a_refusal_are_explained(client, visit):
    page = visit("")
    expect(page.locator("#blank")).to_contain_text("Nothing is remembered yet")
    page.inspector.token = "of a later start"
    page.get_by_label("Read the store again").click()
    expect(page.get_by_role("alert")).to_contain_text("Open the address")


def test_the_chat_history_is_shown_as_text(client, priya, visit):
    client.for_key("priya").chat_memory("monday", retention="30d").put(MARKUP)
    page = visit()
    page.get_by_text("Chat history").click()
    expect(page.locator("#messages bdi")).to_have_text([MARKUP])
    expect(page.locator("#messages .quiet")).to_have_text(re.compile("monday · user · .* · expires"))
