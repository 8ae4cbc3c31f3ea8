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
        ("電話は０９０－５５５０－０１７３です、０９０ー５５５０ー０１７３", "電話は[phone]です、[phone]"),
        ("ＴＥＬ＋８１（３）５５５０\u3000０１７３", "ＴＥＬ[phone]"),
        ("メールはｈｉｎａｔａ＠ｅｘａｍｐｌｅ．ｊｐです", "メールは[email]です"),
        ("jose\u0301@example.org, 202\u200b555\u22120147, ٠٥٠١٢٣٤٥٦٧", "[email], [phone], [phone]"),
        ("call me\u20142025550147", "call me\u2014[phone]"),
        (r"a\n2025550147\tada\u0040example.org\\n4012888888881881", r"a\n[phone]\t[email]\\n[card]"),
        ("?to=ada%40example.org&tel=%2B49301234567", "?to=[email]&tel=[phone]"),
        ("415-555-0132x12, 4155550132EXT3, (415) 555-0132ext. 7", "[phone], [phone], [phone]"),
        ("?card=4111+1111+1111+1111&q=call+415+555+0132+now", "?card=[card]&q=call+[phone]+now"),
        ("?tel=+49+30+1234567&to=a+b@example.org 4111+1111+1111+1111", "?tel=[phone]&to=[email] [card]"),
        (
            "tel%3A4155550132%2C%28415%29%20555%2D0132%2Cada%2540example.org",
            "tel%3A[phone]%2C[phone]%2C[email]",
        ),
        ("ada&#64;example&#x2e;org, bo&amp;commat;example.org", "[email], [email]"),
        ("<b>&#43;49&nbsp;30&nbsp;1234567</b> &amp; 555&ndash;0132", "<b>[phone]</b> &amp; [phone]"),
        ("0171 - 551 - 2345, +49 - 30 - 123456, 030 12345 - 67", "[phone], [phone], [phone]"),
        ("(415) - 555 - 0132 or 4111 - 1111 - 1111 - 1111", "[phone] or [card]"),
        ("Tel:0171 - 542 - 2414, (415) 534 - 1766, 138 - 4421 - 3173", "Tel:[phone], [phone], [phone]"),
        ("TEL-0312345678, Tel03-5550-0173, fax+49301234567", "TEL-[phone], Tel[phone], fax[phone]"),
        ("hinata＠example。co。jp、090。5550。0173", "[email]、[phone]"),
        ("发到ada@example.org。Thanks", "发到[email]。Thanks"),
        ("4111111111111111.0,4155550132.0,415555013200.0.", "[card],[phone],[phone]."),
        (
            "030/1234567, +49 30 / 123456, 202/555-0147, 4012/8888/8888/1881",
            "[phone], [phone], [phone], [card]",
        ),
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
        "1200+3400 makes 4600.0, not 1234567.0 or 12345678.05, at 1920x1080",
        "?since=2025-03-10T10:30:00+01:00&sha=12345678xa",
        "Order XK-12345678, id 550e8400-e29b-41d4-a716-446655440000",
        "Host 192.168.100.200 runs python@3.11, says @ada",
        "２０２５－０３－１０, 2025/03/10, 03/2025, 2024/2025 and 2025-03-10T10:30:00.123456-07:00",
        "15000 - 20000 a year, 08.30 - 17.30, 01 - 03 - 2025, 2024。2025年, HOTEL-12345678, R&D; AT&amp;T",
        "0945 - 1300, 2016 - 2018 - 2022 - 2024, 08-2014 - 03-2024",
        "Invoice 0073 - 524 EUR, 0 - 5 - 10 - 15 - 20 - 25",
        "12345678-1234-4234-8234-123456789012",
    ],
)
def test_dates_amounts_and_codes_stay(text):
    assert redact_contact_details(text) == text


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "1",
        "a@",
        "a.",
        "1-",
        "(1",
        "é",
        "\\",
        "0/",
        "=",
        "=1+",
        "%25",
        "1x",
        "&amp;",
        "amp;",
        "0 - ",
        "a。",
    ],
)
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
