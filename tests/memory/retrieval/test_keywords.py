import zlib

import pytest

from flink_memory.memory.storage.keywords import keywords, query_keywords, speaker_keywords
from flink_memory.memory.storage.records import FACT, ITEM, Record


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("running", "She runs"),
        ("buy", "I bought it"),
        ("child", "my children's"),
        ("cafe", "Café"),
        ("CAFÉ", "cafe\u0301"),
        ("lodz", "Łódź"),
        ("strasse", "Straße"),
        ("istanbul", "İstanbul"),
        ("Москва", "живу в Москве"),
        ("ΑΘΗΝΑ", "στην Αθήνα"),
        ("كتاب", "الكِتَاب"),
        ("दिल्ली", "मैं दिल्ली।"),
        ("游泳", "我每周六去游泳"),
        ("猫", "我有一只猫"),
        ("ラーメン", "昨日ﾗｰﾒﾝを食べた"),
        ("서울", "서울에서 살아요"),
        ("กาแฟ", "ฉันชอบกาแฟมาก"),
        ("iphone", "我的iPhone坏了"),
        ("xk42", "part XK-42."),
        ("XK 42", "part xk42"),
        ("XK-42", "ＸＫ\u201142's"),
        ("ab12/9", "(AB12/9)"),
        ("wifi", "the Wi-Fi"),
        ("🍕", "yum🍕🍕"),
    ],
)
def test_a_text_has_every_keyword_of_a_query_for_it(query, text):
    assert keywords(query)
    assert set(keywords(query)) <= set(keywords(text))


@pytest.mark.parametrize(
    ("one", "other"), [("win", "I won't"), ("Don", "don't"), ("42", "420"), ("か", "が")]
)
def test_different_words_share_no_keyword(one, other):
    assert not set(keywords(one)) & set(keywords(other))


def test_a_long_query_keeps_its_codes():
    text = " ".join(a + b + "x" for a in "bcdfghjklm" for b in "aeiouyrlmn") + " XK-42"
    words, codes = query_keywords(text, 48)
    assert len(words) == 48
    assert codes == {keywords("XK-42")[0]} <= set(words)


def test_stored_keywords_keep_their_format():
    terms = ["went", "cafes", "XK-42", "游泳"]
    expected = ["go", "cafe", "xk42", "xk", "42", "游泳", "游", "泳"]
    assert keywords(" the ".join(terms)) == [zlib.crc32(term.encode()) for term in expected]
    assert speaker_keywords("Ann") == [zlib.crc32(b"ann") ^ 0x5BD1E995]


def test_a_turn_is_indexed_alike_wherever_its_speaker_is_given():
    forms = [("Ann: I swim", {}), ("I swim", {"speaker": "Ann"}), ("Ann: I swim", {"speaker": "Ann"})]
    records = [Record("1", ITEM, text, metadata=metadata, position=7) for text, metadata in forms]
    assert {record.embedded_text() for record in records} == {"Ann: I swim"}
    assert len({record.terms() for record in records}) == 1
    assert all("#7" in record.index()[0] for record in records)


@pytest.mark.parametrize(
    ("text", "subject", "embedded"),
    [
        ("home city: Graz", "user", "My home city is Graz"),
        ("Ben's home city: Graz", "Ben", "Ben's home city is Graz"),
        ("Lives in Graz", "user", "Lives in Graz"),
    ],
)
def test_a_fact_is_embedded_as_a_sentence(text, subject, embedded):
    fact = Record("1", FACT, text, attribute="home_city", value="Graz", subject=subject)
    assert fact.embedded_text() == embedded
    assert set(keywords("city")) <= fact.terms()
