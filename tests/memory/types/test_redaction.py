import pytest

from flink_memory import ChatMessage, ConfigError, Fact, redact_contact_details
from flink_memory.testing import facts_reply
from tests.conftest import values


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to a.o'neil+x@mail.example.co.uk.", "Write to [email]."),
        ("josé@exämple.org", "[email]"),
        ("请发到ada@example.org谢谢", "请发到[email]谢谢"),
        ("Call +49 30 1234567 or (415) 555-0132.", "Call [phone] or [phone]."),
        ("555-0132, 06.12.34.56.78, 9123-4567, 6123-2020", "[phone], [phone], [phone], [phone]"),
        ("+33\u00a06\u00a012\u00a034\u00a056\u00a078 or 415\u2011555\u20110132", "[phone] or [phone]"),
        ("电话13800138000", "电话[phone]"),
        ("4111 1111 1111 1111, 4111-1111-1111-1111, 378282246310005", "[card], [card], [card]"),
        ("On 2025-03-10 415-555-0132 rang", "On 2025-03-10 [phone] rang"),
    ],
)
def test_contact_details_are_masked(text, masked):
    assert redact_contact_details(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-10T10:30:00, 10.03.2025 and 3/10/2025",
        "From 2019-2023, or 2019 - 2023, I earned 1 250 000, or 1,234,567.89",
        "Pi is 3.14159265",
        "Order XK-12345678, id 550e8400-e29b-41d4-a716-446655440000",
        "Host 192.168.100.200 runs python@3.11, says @ada",
    ],
)
def test_dates_amounts_and_codes_stay(text):
    assert redact_contact_details(text) == text


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ["a", "1", "a@", "a.", "1-", "(1", "é"])
def test_long_near_misses_do_not_stall_the_mask(piece):
    assert redact_contact_details("a@" + piece * 500_000 + "a")


def test_no_model_and_no_store_sees_what_is_masked(job, model, stored, monkeypatch):
    embedded, embed = [], job.engine.embedder.avectors
    monkeypatch.setattr(
        job.engine.embedder, "avectors", lambda texts, **o: embedded.extend(texts) or embed(texts, **o)
    )
    model.replies = facts_reply(Fact("contact", "by mail"))
    address = "marker@example.org"
    with job.using("profile", redact=True) as profile:
        profile.add([f"I am {address}", ChatMessage("user", address), Fact("mail", address, subject=address)])
        profile.add(address, background=True)
        profile.update(profile.add("plain", infer=False)[0], address)
        profile.search(address)
        assert profile.retract("mail", address, subject=address)
    job.work()
    job.checkpoint()
    assert "marker" not in stored() + str(model.calls) + str(embedded)


def test_a_set_with_its_own_mask_refuses_text_from_a_handle_without_it(memory):
    memory.get_or_create_memory_set("log", redact=str.upper).add("quiet")
    bare = memory.get_memory_set("log")
    assert values(bare.search("quiet")) == ["QUIET"]
    with pytest.raises(ConfigError, match="Pass it again"):
        bare.add("unmasked")
