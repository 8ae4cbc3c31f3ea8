import time
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest

from flink_memory import (
    Agent,
    AgentConfiguration,
    ChatModel,
    ConfigError,
    InputEvent,
    LongTermMemoryBackend,
    LongTermMemoryOptions,
    ResourceDescriptor,
    ResourceType,
    RunClosedError,
    action,
    chat_model_connection,
    chat_model_setup,
    embedding_model_setup,
    vector_store,
)
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.loop import wait
from flink_memory.metrics import Metrics

MEMORY = {"long-term-memory": {"vector-store": "store", "embedding-model-setup": "embedder"}}


class Echo(ChatModel):
    def __init__(self, host: str, temperature: float = 0, loud: bool = False):
        time.sleep(0.01)
        self.given, self.closed = (host, temperature, loud), False

    def chat(self, messages, **options):
        return messages[-1]

    async def aclose(self):
        self.closed = True


class Assistant(Agent):
    @action(InputEvent)
    @staticmethod
    def reply(event, ctx):
        return "replied"

    @chat_model_connection
    @staticmethod
    def server():
        return ResourceDescriptor(clazz=Echo, host="shared", temperature=1)

    @chat_model_setup
    @staticmethod
    def chat():
        return ResourceDescriptor(connection="server", temperature="0.5", loud="false")

    @embedding_model_setup
    def embedder(self):
        return ResourceDescriptor(clazz="flink_memory.testing.HashingEmbedder")

    @staticmethod
    @vector_store
    def store():
        return ResourceDescriptor(clazz="qdrant", path="memory")


def test_a_plan_survives_pickling_with_an_absolute_store_path(tmp_path):
    plan = cloudpickle.loads(cloudpickle.dumps(Plan.of(Assistant(), config=MEMORY)))
    assert (plan.name, plan.options.has_memory) == ("Assistant", True)
    assert plan.actions[0].load()(None, None) == "replied"
    assert plan.resources[ResourceType.VECTOR_STORE, "store"].arguments == {"path": str(tmp_path / "memory")}
    assert list(tmp_path.iterdir()) == []


def test_without_memory_options_there_is_no_long_term_memory():
    assert not Plan.of(Assistant).options.has_memory


def test_the_older_options_take_the_embedder_from_the_store():
    config = AgentConfiguration()
    config.set(LongTermMemoryOptions.BACKEND, LongTermMemoryBackend.EXTERNAL_VECTOR_STORE)
    config.set(LongTermMemoryOptions.EXTERNAL_VECTOR_STORE_NAME, "old")
    store = ResourceDescriptor(clazz="qdrant", path="memory", embedding_model="embedder")
    plan = Plan.of(Assistant().add_resource("old", ResourceType.VECTOR_STORE, store), config=config)
    assert (plan.options.vector_store, plan.options.embedding_model_setup) == ("old", "embedder")
    assert Resources(plan, Metrics()).get("old", ResourceType.VECTOR_STORE).embedded


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"long-term-memory.vector-store": "store"}, "Also set long-term-memory.embedding-model-setup"),
        ({"long-term-memory.chat-model-setup": "chat"}, "and long-term-memory.vector-store"),
        ({"long-term-memory.backend": "EXTERNAL_VECTOR_STORE"}, "partly set up"),
        (MEMORY | {"long-term-memory.chat-model-setup": "caht"}, "Did you mean 'chat'"),
        (MEMORY | {"long-term-memory.reranker": "best"}, "no reranker named 'best'"),
        (MEMORY | {"long-term-memory.sets.a.on_conflit": "append"}, "'a'.*Did you mean 'on_conflict'"),
    ],
)
def test_wrong_memory_options_are_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        Plan.of(Assistant, config=config)


@pytest.mark.parametrize(
    ("descriptor", "message"),
    [
        (ResourceDescriptor(clazz="lite-llm"), "Did you mean 'litellm'"),
        (ResourceDescriptor(clazz="litellm", model="openai/x", api_bse="x"), "Did you mean 'api_base'"),
        (ResourceDescriptor(clazz=Echo, host="h", temprature=1), "Did you mean 'temperature'"),
        (ResourceDescriptor(clazz=Echo, host="h", temperature="warm"), "temperature must be a number"),
        (ResourceDescriptor(clazz=Echo), "'host' is missing"),
        (ResourceDescriptor(connection="sever"), "Did you mean 'server'"),
        (ResourceDescriptor(connection=["server"]), "no chat model connection named"),
        (ResourceDescriptor(model="m"), "'clazz' is missing"),
        (ResourceDescriptor(clazz="absent.Model"), "no module 'absent'"),
        (
            ResourceDescriptor(clazz="flink_memory.testing.HashingEmbedder"),
            "subclass of flink_memory.ChatModel",
        ),
        (Echo("live"), "must be a ResourceDescriptor"),
    ],
)
def test_a_wrong_resource_is_refused_by_name(descriptor, message):
    with pytest.raises(ConfigError, match=f"'extra'.*{message}"):
        Plan.of(Assistant().add_resource("extra", ResourceType.CHAT_MODEL, descriptor))


@pytest.mark.parametrize(
    ("events", "function", "message"),
    [
        ("other", lambda event, ctx: None, "no action on input"),
        (InputEvent, lambda event: None, r"function of \(event, ctx\)"),
        (InputEvent, lambda event, ctx: (yield), "must not yield"),
    ],
)
def test_an_agent_that_cannot_run_is_refused(events, function, message):
    with pytest.raises(ConfigError, match=message):
        Plan.of(Agent().add_action("reply", events, function))


def test_the_agents_own_resources_win_over_shared_ones():
    shared = {(ResourceType.CHAT_MODEL, name): ResourceDescriptor(Echo, host=name) for name in ("chat", "b")}
    resources = Resources(Plan.of(Assistant, resources=shared), Metrics())
    assert [resources.get(name, ResourceType.CHAT_MODEL).given[0] for name in ("chat", "b")] == [
        "shared",
        "b",
    ]


def test_a_resource_is_built_once_with_its_connection_and_metrics_and_then_closed():
    metrics = Metrics()
    resources = Resources(Plan.of(Assistant), metrics)
    with ThreadPoolExecutor(8) as pool:
        (model,) = set(pool.map(lambda _: resources.get("chat", ResourceType.CHAT_MODEL), range(8)))
    assert model.given == ("shared", 0.5, False)
    assert model.metrics is metrics
    with pytest.raises(ConfigError, match="Did you mean 'chat'"):
        resources.get("chats", ResourceType.CHAT_MODEL)
    wait(resources.aclose())
    assert model.closed
    with pytest.raises(RunClosedError):
        resources.get("chat", ResourceType.CHAT_MODEL)
