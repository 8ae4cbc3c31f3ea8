import pytest


@pytest.mark.parametrize(("speaker", "named"), [("Ada", False), ("user", False), ("Grace", True)])
def test_the_model_is_told_of_a_speaker_only_if_that_is_not_the_key(profile, model, speaker, named):
    profile.add("I live in Graz", {"speaker": speaker})
    assert ('speaker "' in model.calls[0][-1].content) is named
