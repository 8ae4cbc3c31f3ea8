import pickle
from datetime import timedelta

import pytest

from flink_memory import AgentConfigOptions, ConfigError, ConfigOption
from flink_memory.config.layers import merge
from flink_memory.config.options import Options
from flink_memory.config.plan import Plan


def test_the_defaults_that_users_read_are_those_that_apply():
    declared = {o: o.default for o in vars(AgentConfigOptions).values() if isinstance(o, ConfigOption)}
    assert Options.of(declared) == Options() == pickle.loads(pickle.dumps(Options()))
    keys = {field.alias for field in Options.model_fields.values()}
    assert {option.key for option in declared} == {key for key in keys if "." not in key}


def test_a_key_spelt_like_a_field_is_the_users_own():
    assert Options.of({"max_retries": "many", "reranker": "mine", "sets": 3}) == Options()


@pytest.mark.parametrize(
    "layer",
    [
        {"long-term-memory": {"vector-store": "s"}},
        {"long-term-memory.vector-store": "s"},
        {"long-term-memory": {"mem0": {"vector-store": "s"}}},
        {"long-term-memory.mem0": {"vector-store": "s"}},
        {"long-term-memory.external-vector-store-name": "s"},
    ],
)
def test_nested_dotted_and_older_keys_agree(layer):
    assert Options.of({"long-term-memory.mem0.vector-store": "lower"}, layer) == Options(vector_store="s")


@pytest.mark.parametrize("spelt", ["90s", "90 S", "1.5 min", "90000ms", "PT1M30S", timedelta(seconds=90)])
def test_durations_are_spelt_as_in_flink(spelt):
    assert Options.of({"run-timeout": spelt}).run_timeout == 90


@pytest.mark.parametrize("spelt", ["2 mb", "2M", "2MiB", "2048 kb", 2 << 20])
def test_sizes_are_spelt_as_in_flink(spelt):
    assert Options.of({"max-inbox-size": spelt}).max_inbox_size == 2 << 20


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("run-timeout", 30, "with a unit"),
        ("run-timeout", "0 s", "longer than 0"),
        ("max-in-flight", 0, "whole number from 1"),
        ("max-retries", True, "whole number"),
        ("max-retries", "1.0", "whole number"),
        ("allow-store-mismatch", "t", "true or false"),
        ("max-journal-size", "5 parsecs", "must be a size"),
        ("allow-store-mismatch", "maybe", "true or false"),
        ("error-handling-strategy", "deadletter", "Did you mean 'dead-letter'"),
        ("long-term-memory.vectorstore", "s", "Did you mean 'long-term-memory.vector-store'"),
        ("long-term-memory", True, "indented under it"),
        ("long-term-memory.sets.profile", 3, "the set's options"),
    ],
)
def test_a_wrong_value_names_its_option(key, value, message):
    with pytest.raises(ConfigError, match=message) as caught:
        Options.of({key: value})
    assert key in str(caught.value)


@pytest.mark.parametrize("name", ["profile", "user.profile.v2"])
def test_a_set_is_the_same_nested_or_dotted_and_layers_add_up(name):
    wanted = {"on_conflict": "append", "retention": {"facts": "9d", "transcripts": "1d"}}
    prefix = f"long-term-memory.sets.{name}"
    for layers in (
        [{"long-term-memory": {"sets": {name: wanted}}}],
        [{f"{prefix}.on-conflict": "append", f"{prefix}.retention": wanted["retention"]}],
        [
            {prefix: {"on_conflict": "append", "retention.facts": "1d", "retention.transcripts": "1d"}},
            {f"{prefix}.retention.facts": "9d"},
        ],
    ):
        assert Options.of(merge(*layers)).sets == {name: wanted}


def test_names_that_look_like_set_options_stay_names():
    sets = {"user.retention": {"attributes": {"capacity": {"many": True}}}}
    assert Options.of(merge({"long-term-memory.sets": sets})).sets == sets


@pytest.mark.parametrize("variable", ["FLINK_CONF_DIR", "FLINK_HOME"])
def test_flinks_own_file_is_the_lowest_layer(variable, tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/config.yaml").write_text(
        "env.java.opts: ${UNSET}\nagent:\n  job-identifier: site\n  max-retries: 5\nagent.max-inbox: 7\n"
    )
    monkeypatch.setenv(variable, str(tmp_path / "conf" if variable == "FLINK_CONF_DIR" else tmp_path))
    plan = Plan.of(None, config=[{"max-retries": 6, "tone": "file"}, {"tone": "code"}])
    assert plan.options == Options(job_identifier="site", max_retries=6, max_inbox=7)
    assert plan.config.get("tone") == "code"
