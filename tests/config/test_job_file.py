import re
import traceback
from pathlib import Path

import cloudpickle
import pytest

from flink_memory import ConfigError, InputEvent, ResourceDescriptor, ResourceType
from flink_memory.config import secrets
from flink_memory.config.endpoints import FileSink, FileSource, KafkaSink, KafkaSource
from flink_memory.config.job_file import JobFile

JOB = """\
agents:
  - name: assistant
    actions:
      - {name: reply, function: "my_agent:reply", listen_to: [input], config: {tone: dry}}
    chat_model_setups:
      - {name: chat, clazz: litellm, model: openai/small, api_key: secret, temperature: 0.5}
    embedding_model_setups:
      - {name: embedder, clazz: flink_memory.testing.HashingEmbedder}
    vector_stores:
      - {name: store, clazz: qdrant, path: memory}
agent:
  job-identifier: 007
  long-term-memory:
    chat-model-setup: chat
    embedding-model-setup: embedder
    vector-store: store
    sets:
      profile: {attributes: [{name: allergy, many: yes}]}
flink:
  parallelism.default: 2
  execution: {checkpointing: {interval: 5s, unaligned.enabled: true}}
source: {path: events.jsonl, key: user, time: time}
sink: {path: out}
"""
CHAT = (ResourceType.CHAT_MODEL, "chat")


def write(text=JOB, folder="job", code="def reply(event, ctx): return 'hello'"):
    folder = Path(folder).absolute()
    folder.mkdir(exist_ok=True)
    (folder / "my_agent.py").write_text(code)
    (folder / "events.jsonl").touch()
    (folder / "job.yaml").write_bytes(text.encode())
    return folder / "job.yaml"


@pytest.mark.parametrize(
    "text",
    [
        JOB,
        "\ufeff" + JOB.replace("\n", " \t\r\n\r\n"),
        JOB.replace("  ", "\xa0\xa0").replace(": 007", ":\xa0007"),
    ],
    ids=["clean", "windows", "from a web page"],
)
def test_a_job_is_read_with_paths_from_its_own_folder(text, tmp_path):
    job = JobFile.load(write(text))
    plan = cloudpickle.loads(cloudpickle.dumps(job.plan()))
    (reply,) = plan.actions
    assert (reply.listen_to, reply.config) == ((InputEvent.EVENT_TYPE,), {"tone": "dry"})
    assert reply.load()(None, None) == "hello"
    assert plan.options.job_identifier == "007"
    assert plan.options.sets == {"profile": {"attributes": [{"name": "allergy", "many": True}]}}
    assert plan.resources[ResourceType.VECTOR_STORE, "store"].arguments["path"] == str(
        tmp_path / "job/memory"
    )
    assert job.flink == {
        "parallelism.default": "2",
        "execution.checkpointing.interval": "5s",
        "execution.checkpointing.unaligned.enabled": "true",
    }
    assert job.source == FileSource(tmp_path / "job/events.jsonl", "user", "time")
    assert (job.sink, job.failures) == (FileSink(tmp_path / "job/out"), None)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("sink:", "sinks:", 23, "Did you mean 'sink'"),
        ("job-identifier", "job-identifer", 12, "Did you mean 'job-identifier'"),
        ("job-identifier", "vector-store", 12, "Did you mean 'long-term-memory.vector-store'"),
        ("job-identifier: 007", "job-identifier:", 12, "not empty"),
        ("job-identifier: 007", "run-timeout: 30", 12, "with a unit"),
        ("vector-store: store", "vector-store: stor", 16, "Did you mean 'store'"),
        ("    vector-store: store\n", "", 14, "Also set long-term-memory.vector-store"),
        ("{attributes:", "{atributes:", 18, "Did you mean 'attributes'"),
        ("my_agent:reply", "my_agent:replay", 4, "Did you mean 'reply'"),
        ("my_agent:reply", "myagent:reply", 4, "Did you mean 'my_agent'"),
        (", listen_to: [input]", "", 4, "'listen_to' is missing"),
        ("[input]", "[inputs]", 2, "no action on input"),
        ("clazz: qdrant", "clazz: quadrant", 10, "Did you mean 'qdrant'"),
        ("path: memory", "pth: memory", 10, "Did you mean 'path'"),
        ("events.jsonl", "absent.jsonl", 22, "no input file"),
        (", key: user", "", 22, "'key' is missing"),
        ("time: time", "timezone: Mars/Olympus", 22, "Europe/Berlin"),
        ("path: out", "path: my_agent.py", 23, "Name a folder"),
        ("sink: {path: out}", "agent: {}", 23, "already set on line 11"),
        ("  job-identifier: 007", "  long-term-memory.mem0.vector-store: a", 16, "already set on line 12"),
        ("  job-identifier", "\tjob-identifier", 12, "has a tab"),
        ("api_key: secret", "api_key: ${NO_SUCH_VARIABLE}", 6, "NO_SUCH_VARIABLE is not set"),
        ("api_key: secret", "api_key: [secret", 6, "Cannot read this YAML"),
        ("tone: dry", "tone: !!python/name:os.getcwd ''", 4, "YAML tag"),
        ("tone: dry", "tone: " + "[" * 5000, 4, "32 levels"),
        ("tone: dry", "tone: &self [*self]", 4, "32 levels"),
        ("sink: {path: out}", "version: 2", 23, "version 1"),
        ("agents:\n", "version: 2\nagents:\n  - {name: a, later: 1}\n", 1, "version 1"),
        ("job-identifier: 007", "max_retries: 1", 12, "Did you mean 'max-retries'"),
        ("job-identifier: 007", "max-retries: secret", 12, "whole number"),
        ("time: time", "idleness: 1 min", 22, "Unknown key 'idleness'"),
        ("time: time", "quoting: secret", 22, "true or false"),
        ("listen_to: [input]", "listen_to: [input], listen-to: [input]", 4, "already set on line 4"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_one_line_with_its_place(old, new, line, message):
    assert old in JOB
    with pytest.raises(ConfigError, match=rf"job\.yaml, line {line}: .*{re.escape(message)}") as caught:
        JobFile.load(write(JOB.replace(old, new)))
    assert "\n" not in str(caught.value)
    assert "secret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("spelt", "value"),
    [
        *[(text, text) for text in ("yes", "on", "010", "0x1F", "1e3", "12:30", "2025-03-14")],
        ("TRUE", True),
        ("1_000", 1000),
        ("1.5e+3", 1500.0),
        ("'5'", "5"),
        ("{a:, b: ~}", {"a": None, "b": None}),
    ],
)
def test_only_plain_numbers_and_booleans_are_not_text(spelt, value):
    config = JobFile.load(write(JOB.replace("dry", spelt))).plan().actions[0].config
    assert repr(config) == repr({"tone": value})


def test_keys_take_a_dash_or_an_underscore_and_an_empty_value_is_left_out():
    text = JOB.replace("listen_to", "listen-to").replace("vector_stores", "vector-stores")
    text = text.replace("time: time", "date_order: DAY_FIRST, time:").replace("name: assistant", "name: null")
    job = JobFile.load(write(text + "failures:"))
    assert (job.source.time, job.source.times.date_order, job.failures) == (None, "day-first", None)
    assert job.plan("null").options.has_memory


def test_an_alias_bomb_is_refused_while_ordinary_aliases_work():
    bomb = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    with pytest.raises(ConfigError, match="50,000 values"):
        JobFile.load(write(f"flink:\n  a0: &a0 x\n{bomb}"))
    job = JobFile.load(write("flink:\n  a: &shared {x: 1, y: 1}\n  b: {<<: *shared, y: 2}"))
    assert job.flink == {"a.x": "1", "a.y": "1", "b.x": "1", "b.y": "2"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (JOB.encode("utf-16"), "UTF-8"), (b"#" * (2 << 20), "1 MiB"), (b"- a", "names with")],
    ids=["empty", "utf-16", "large", "list"],
)
def test_a_file_that_is_no_job_is_refused(content, message):
    Path("job.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        JobFile.load("job.yaml")


def test_a_value_from_the_environment_is_never_yaml(monkeypatch):
    value = "a, b: {c}\n# ${OTHER}"
    monkeypatch.setenv("KEY", value)
    text = JOB.replace("secret", "${KEY}").replace("dry", "${UNSET:-a,b} $${KEY} ${plain:KEY}")
    plan = JobFile.load(write(text.replace("job-identifier: 007", "max-retries: ${UNSET:-4}"))).plan()
    assert secrets.filled(plan.resources[CHAT].arguments["api_key"]) == value
    assert plan.actions[0].config == {"tone": "a,b ${KEY} " + value}
    assert plan.options.max_retries == 4


def test_store_and_input_replace_the_files_own_from_the_working_directory(tmp_path):
    Path("mine.csv").touch()
    text = JOB.replace("path: memory", "url: ${UNSET_URL}").replace(
        "path: events.jsonl", "kafka: {bootstrap-servers: ${UNSET_SERVERS}, topics: t}"
    )
    job = JobFile.load(write(text), store="here", input="mine.csv")
    store = job.plan().resources[ResourceType.VECTOR_STORE, "store"]
    assert store == ResourceDescriptor("qdrant", path=str(tmp_path / "here"))
    assert job.source == FileSource(tmp_path / "mine.csv", "user", "time")


@pytest.mark.parametrize(
    ("clazz", "model", "kept"),
    [
        ("litellm", "openai/large", {"api_key": "secret", "temperature": 0.5}),
        ("litellm", "anthropic/large", {"temperature": 0.5}),
        ("local", "openai/large", {}),
    ],
)
def test_model_keeps_only_the_arguments_that_still_apply(clazz, model, kept):
    plan = JobFile.load(write(JOB.replace("litellm", clazz)), model=model).plan()
    assert plan.resources[CHAT] == ResourceDescriptor("litellm", kept, model=model)


def test_model_gives_a_chat_model_to_a_memory_without_one():
    plan = JobFile.load(write(JOB.replace("    chat-model-setup: chat\n", "")), model="openai/large").plan()
    chat = plan.resources[ResourceType.CHAT_MODEL, plan.options.chat_model_setup]
    assert chat.arguments == {"model": "openai/large"}


def test_without_actions_no_code_of_the_users_runs_and_no_input_is_needed():
    text = JOB.replace("clazz: litellm", "clazz: my_agent.Model").replace("events.jsonl", "absent")
    path = write(text, code="raise RuntimeError('imported')")
    assert JobFile.load(path, import_actions=False).plan().options.vector_store == "store"
    with pytest.raises(ConfigError, match=r"RuntimeError: imported \(.*my_agent.py, line 1\)"):
        JobFile.load(write(code="raise RuntimeError('imported')"))


@pytest.mark.parametrize("helper", ["helper.py", "helper/__init__.py", "helper/names.py"])
def test_jobs_with_modules_of_the_same_names_each_get_their_own(helper):
    module = "helper.names" if "names" in helper else "helper"
    plans = {}
    for name in ("first", "second"):
        path = write(folder=name, code=f"from {module} import NAME\ndef reply(event, ctx): return NAME")
        (path.parent / helper).parent.mkdir(exist_ok=True)
        (path.parent / helper).write_text(f"NAME = {name!r}")
        plans[name] = JobFile.load(path).plan()
    for name in ("first", "second", "first"):
        assert plans[name].actions[0].load()(None, None) == name


def test_a_job_does_not_borrow_a_module_that_only_another_job_has():
    JobFile.load(write(folder="first"))
    second = write(folder="second")
    (second.parent / "my_agent.py").unlink()
    with pytest.raises(ConfigError, match="only in another job's folder"):
        JobFile.load(second)


def test_a_module_that_is_on_the_path_anyway_serves_any_job(monkeypatch):
    first = write(folder="first")
    monkeypatch.syspath_prepend(first.parent)
    JobFile.load(first)
    second = write(folder="second")
    (second.parent / "my_agent.py").unlink()
    assert JobFile.load(second).plan().actions[0].load()(None, None) == "hello"


def test_a_module_named_like_a_loaded_library_must_be_renamed():
    path = write(JOB.replace("my_agent:reply", "json:loads"))
    (path.parent / "json.py").write_text("def loads(event, ctx): pass")
    with pytest.raises(ConfigError, match=r"Rename .*json\.py"):
        JobFile.load(path)


def test_modules_may_live_in_another_folder_and_an_action_may_be_a_method():
    write(folder="code", code="class Bot:\n    def reply(self, event, ctx): return type(self).__name__")
    job = JobFile.load(write("modules: ../code\n" + JOB.replace("my_agent:reply", "my_agent:Bot.reply")))
    assert job.plan().actions[0].load()(None, None) == "Bot"


def test_each_of_several_agents_may_have_its_own_options():
    entry = "  - {name: %s, actions: [{name: r, function: 'my_agent:reply', listen_to: input}]%s}\n"
    text = "agents:\n" + entry % ("one", "") + entry % ("two", ", agent: {job-identifier: own}")
    job = JobFile.load(write(text + "agent: {job-identifier: shared}"))
    assert [job.plan(name).options.job_identifier for name in job.agents] == ["shared", "own"]
    with pytest.raises(ConfigError, match="Name one of: one, two"):
        job.plan()


@pytest.mark.parametrize(
    ("spelt", "start"),
    [
        ("Latest", "latest"),
        ("2025-03-14T09:30:00Z", 1741944600000),
        ("{0: 5, 1: 7}", {("chat", 0): 5, ("chat", 1): 7}),
        ("{chat: {0: 5}}", {("chat", 0): 5}),
    ],
)
def test_kafka_in_and_out(spelt, start):
    job = JobFile.load(
        write(f"""
source:
  kafka:
    bootstrap-servers: [a:1, b:2]
    topics: chat
    start: {spelt}
    properties: {{sasl: {{mechanism: PLAIN}}}}
  key: user
  out-of-orderness: 2 s
failures:
  kafka: {{bootstrap-servers: a:1, topic: dead, delivery-guarantee: EXACTLY_ONCE, transactional-id-prefix: p}}
""")
    )
    properties = {"sasl.mechanism": "PLAIN"}
    assert job.source == KafkaSource(
        "a:1,b:2", ("chat",), "user", start=start, properties=properties, out_of_orderness=2
    )
    assert isinstance(job.failures, KafkaSink)
    assert dict(job.failures) == {
        "bootstrap_servers": "a:1",
        "topic": "dead",
        "key": None,
        "delivery_guarantee": "exactly-once",
        "transactional_id_prefix": "p",
        "properties": {},
    }


def test_kafkas_properties_stay_out_of_a_repr():
    kafka = "bootstrap-servers: a, properties: {password: secret}"
    job = JobFile.load(
        write(f"source: {{key: k, kafka: {{{kafka}, topics: t}}}}\nsink: {{kafka: {{{kafka}, topic: t}}}}")
    )
    assert "secret" not in repr([job.source, job.sink])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: {key: k}", "exactly one of 'path' and 'kafka'"),
        ("source: {key: k, kafka: {bootstrap-servers: a, topic: t}}", "Did you mean 'topics'"),
        ("source: {key: k, kafka: {bootstrap-servers: a, topics: t, start: committed}}", "needs a 'group'"),
        ("source: {key: k, kafka: {bootstrap-servers: a, topics: [s, t], start: {0: 1}}}", "by topic"),
    ],
)
def test_kafka_mistakes_are_found_before_any_connection(text, message):
    with pytest.raises(ConfigError, match=message):
        JobFile.load(write(text))
