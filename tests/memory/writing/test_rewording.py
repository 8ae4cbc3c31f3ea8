import pytest

from flink_memory import Fact, InputError

PORTO = Fact("city", "Porto", text="Ines lives in Porto")
SISTER = Fact("home city", "Porto", subject="sister")


@pytest.mark.parametrize(
    ("fact", "given", "value"),
    [
        (PORTO, "Ines lives in Graz", "Graz"),
        (PORTO, "Ines lives in Porto Alegre", "Porto Alegre"),
        (PORTO, "Ines now lives in St. Pölten", "St. Pölten"),
        (PORTO, "Inês lives in Porto", "Porto"),
        (PORTO, "Ines has settled near Porto", "Porto"),
        (Fact("city", "Porto", text="Porto is her home."), "Graz is her home", "Graz"),
        (Fact("city", "Porto", text="Lives in Porto, loves Porto"), "Lives in Graz, loves Graz", "Graz"),
        (Fact("city", "北京", text="她住在北京。"), "她住在上海。", "上海"),
        (Fact("diet", "vegan", text="Vegan since May"), "Vegetarian since May", "Vegetarian"),
        (Fact("diet", "vegan", text="Eats no meat"), "Eats no meat (vegetarian)", "vegetarian"),
        (Fact("hobby", "art", text="Martha likes art."), "Martha likes C++.", "C++"),
        (Fact("rent", "900", text="Pays $900 a month"), "Pays $1,050 a month", "1,050"),
        (Fact(None, "Porto", text="Ines lives in Porto"), "Ines lives in Graz", "Graz"),
        (Fact(None, "Porto", text="Ines lives in Porto"), "Ines moved to Graz", "Ines moved to Graz"),
        (Fact(None, "Ines lives in Porto"), "Ines lives in Graz", "Ines lives in Graz"),
    ],
)
def test_an_edited_sentence_is_kept_and_gives_the_bare_value(profile, fact, given, value):
    (fact_id,) = profile.add(fact)
    changed = profile.update(fact_id, given)
    assert (changed.text, changed.fact_value) == (given, value)
    assert [version.text for version in profile.history(fact_id)] == [fact.readable, given]


@pytest.mark.parametrize(
    ("fact", "given", "text"),
    [
        (PORTO, "Graz", "city: Graz"),
        (PORTO, "Porto Alegre", "city: Porto Alegre"),
        (PORTO, "City:Ines Bay", "city: Ines Bay"),
        (Fact("likes", "jazz", text="The user likes jazz"), "The Who", "likes: The Who"),
        (Fact("alarm", "7:00"), "alarm: 8:30", "alarm: 8:30"),
        (Fact("alarm", "7:00"), "8:30", "alarm: 8:30"),
        (SISTER, "sister's home city: Graz", "sister's home city: Graz"),
        (SISTER, "home_city: Graz", "sister's home city: Graz"),
    ],
)
def test_a_bare_or_labelled_value_replaces_the_wording(profile, fact, given, text):
    changed = profile.update(profile.add(fact)[0], given)
    assert (changed.text, changed.fact_value) == (text, text.partition(": ")[2])


def test_a_sentence_whose_value_cannot_be_told_is_refused(profile):
    (fact_id,) = profile.add(PORTO)
    with pytest.raises(InputError, match="give the value alone"):
        profile.update(fact_id, "Ines moved to Graz")
    assert [version.text for version in profile.history(fact_id)] == [PORTO.text]


def test_the_corrected_value_is_the_one_that_repeats_and_is_retracted(profile):
    (fact_id,) = profile.add(PORTO)
    profile.update(fact_id, "Ines lives in Graz")
    assert profile.add(Fact("city", "Graz")) == []
    assert profile.retract("city", "Graz") == [fact_id]


def test_a_text_too_long_to_align_is_corrected_by_its_start_and_end(profile):
    story = " ".join(f"w{n % 150}" for n in range(10_000))
    (fact_id,) = profile.add(Fact("city", "Porto", text=f"{story} in Porto, she says"))
    assert profile.update(fact_id, f"{story} in Graz, she says").fact_value == "Graz"
    assert profile.update(fact_id, f"{story} near Graz, he says").fact_value == "Graz"
    with pytest.raises(InputError, match="give the value alone"):
        profile.update(fact_id, f"{story} past Linz, she says")
    assert profile.update(fact_id, "Linz").text == "city: Linz"
