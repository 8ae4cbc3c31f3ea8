"""`LangGraphStore`, in a real graph and beside LangGraph's own store."""

import asyncio
from typing import TypedDict

import pytest
from langgraph.config import get_config, get_store
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from flink_memory import Fact, InputError
from flink_memory.integrations.langgraph import LangGraphStore


class State(TypedDict):
    said: str
    known: list[str]


def remember(state):
    store, namespace = get_store(), (get_config()["configurable"]["user"], "profile")
    known = [item.value["text"] for item in store.search(namespace, query=state["said"])]
    store.put(namespace, "last", {"text": state["said"]})
    return {"known": known}


def test_a_graph_reads_what_the_job_learned_and_keeps_each_user_apart(client):
    client.for_key("ada").get_memory_set("profile").add(Fact("city", "Graz"))
    graph = (
        StateGraph(State).add_node(remember).add_edge(START, "remember").compile(store=LangGraphStore(client))
    )
    ada, bo = ({"configurable": {"user": user}} for user in ("ada", "bo"))

    assert graph.invoke({"said": "my city"}, ada)["known"] == ["city: Graz"]
    assert graph.invoke({"said": "my city"}, bo)["known"] == []
    assert sorted(asyncio.run(graph.ainvoke({"said": "city"}, ada))["known"]) == ["city: Graz", "my city"]


def test_it_answers_as_langgraphs_own_store_does(client):
    def answers(store):
        for n in range(5):
            store.put(("acme", "ada", "notes"), f"n{n}", {"n": n, "tags": {"odd": n % 2 == 1}, "none": None})
        store.put(("acme", "ada", "notes"), "n0", {"n": 10, "tags": {"odd": False}})
        store.put(("acme", "ada", "plans"), "p", {"n": 3})
        store.put(("bo", "notes"), "n0", {"n": 0})
        store.delete(("acme", "ada", "notes"), "n4")
        searches = [
            store.search(("acme", "ada", "notes"), filter={"tags": {"odd": True}}),
            store.search(("acme", "ada"), filter={"n": {"$gte": 3}}),
            store.search(("acme", "ada", "notes"), limit=2, offset=1),
            store.search(("bo",)),
            store.search(("cy", "notes")),
            [store.get(("acme", "ada", "notes"), "n0")],
        ]
        return [
            [[(item.namespace, item.key, item.value) for item in found] for found in searches],
            store.get(("acme", "ada", "notes"), "n4"),
            store.list_namespaces(prefix=("acme", "*"), max_depth=2),
            store.list_namespaces(suffix=("notes",)),
        ]

    assert answers(LangGraphStore(client)) == answers(InMemoryStore())


def test_other_layouts_and_a_put_on_a_fact(client):
    profile = client.for_key(7).get_memory_set("profile")
    profile.add(Fact("city", "Graz"))
    store = LangGraphStore(client, set_first=True, key_of=int)

    [fact] = store.search(("profile", "7"))
    store.put(("profile", "7"), fact.key, fact.value | {"value": "Linz"})

    assert [item.value for item in profile.get()] == ["city: Linz"]
    with pytest.raises(InputError, match="one key's memory"):
        store.search(("profile",))
