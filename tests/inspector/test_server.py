import select
import signal

import filelock
import httpx
import pytest

from flink_memory import Fact
from flink_memory.inspector import calls, directory
from flink_memory.inspector.server import MAX_BODY, MAX_CONNECTIONS
from flink_memory.service import connections, idle_store
from tests.cli.conftest import Job, fill
from tests.service.test_stalled_callers import stalled

PROFILE = {"key": "s:priya", "set": "profile"}


def post(inspector, name, headers=(), **request):
    headers = {"Authorization": f"Bearer {inspector.token}", **dict(headers)}
    return httpx.post(f"{inspector.origin}/api/{name}", json=request, headers=headers, trust_env=False)


def keys(inspector, **request):
    page = post(inspector, "keys", **request).json()
    while page["loading"]:
        page = post(inspector, "keys", **request).json()
    return page


def test_stalled_connections_give_way_and_are_dropped_in_the_end(priya, serve, monkeypatch):
    inspector = serve()
    with stalled(inspector.server_address[1], MAX_CONNECTIONS + 20, "") as held:
        assert post(inspector, "keys").status_code == 200
        assert len(select.select(held, [], [], 0)[0]) == 21
        monkeypatch.setattr(connections, "PATIENCE", 0)
        assert {connection.recv(1) for connection in held} == {b""}


def test_the_page_needs_the_token_and_may_load_nothing(priya, serve):
    inspector = serve()
    assert inspector.server_address[0] == "127.0.0.1"
    with httpx.Client(trust_env=False) as http:
        page = http.get(inspector.url)
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert "Timeline" in page.text
        assert http.get(inspector.origin).status_code == http.get(inspector.url + "é").status_code == 401
        assert http.get(f"{inspector.origin}/page/page.js?token={inspector.token}").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test", "Origin": "http://localhost.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_tokens_hosts_and_origins_are_refused(priya, serve, headers, status):
    response = post(serve(), "forget", headers, key="s:priya")
    assert response.status_code == status and "Access-Control-Allow-Origin" not in response.headers
    assert priya.size == 3


def test_a_tunnel_from_another_port_works(priya, serve):
    assert post(serve(), "keys", {"Host": "localhost:9", "Origin": "http://localhost:9"}).status_code == 200


def test_read_only_is_enforced_by_the_server(priya, serve):
    inspector, before = serve(read_only=True), priya.get()
    for name in ("add", "correct", "retract", "resume", "delete", "delete-set", "forget"):
        assert post(inspector, name, **PROFILE, id=before[0].id, value="x").status_code == 403
    assert post(inspector, "search", **PROFILE, query="city").json()["context"] == priya.context("city")
    assert priya.get() == before


@pytest.mark.parametrize(
    ("name", "body", "status"),
    [
        ("memories", {"key": "priya"}, 400),
        ("memories", {"key": "t:5"}, 400),
        ("keys", {"offset": -1}, 400),
        ("forget", {}, 400),
        ("search", {**PROFILE, "as_of": "soon"}, 400),
        ("search", {**PROFILE, "query": "q" * (MAX_BODY // 2)}, 400),
        ("search", {"key": "s:priya", "set": "none"}, 404),
        ("delete", {**PROFILE, "id": "none"}, 404),
        ("nothing", {}, 404),
    ],
)
def test_bad_requests_are_refused(priya, serve, name, body, status):
    assert post(serve(), name, **body).status_code == status


def test_keys_are_paged_and_found_by_key_or_set(client, serve):
    for number in range(120):
        client.for_key(number).get_memory_set("tenth" if number % 10 == 0 else "profile")
    client.for_key("1").get_memory_set("profile")
    inspector = serve()
    pages = [keys(inspector, offset=offset) for offset in range(0, 121, directory.PAGE)]
    assert [key["id"] for page in pages for key in page["keys"]] == [*(f"i:{n}" for n in range(120)), "s:1"]
    assert keys(inspector, query="TENTH")["matches"] == 12
    assert [key["id"] for key in keys(inspector, query="1")["keys"][:2]] == ["s:1", "i:1"]
    post(inspector, "forget", key="i:0")
    assert keys(inspector)["total"] == 120


def test_a_large_set_is_cut_but_keeps_its_current_facts(priya, serve, monkeypatch):
    monkeypatch.setattr(calls, "MAX_VERSIONS", 5)
    priya.add([f"note {n}" for n in range(10)], infer=False)
    view = post(serve(), "memories", **PROFILE).json()
    assert view["total"] == 14
    assert [m["fact_value"] or m["value"] for m in view["memories"]] == [
        "vegetarian",
        "peanuts",
        "Berlin",
        "note 8",
        "note 9",
    ]


def test_a_shared_memory_is_erased_as_its_writer(client, serve):
    desk = client.for_key(7).get_memory_set("desk", scope="agent")
    (fact,) = desk.add(Fact("closes", "ten"))
    assert post(serve(), "delete", set="desk", id=fact).status_code == 200
    assert desk.get() == []


def test_another_embedding_model_can_look_but_not_search(priya, serve):
    inspector = serve(dimensions=8)
    assert "reindex" in post(inspector, "search", **PROFILE, query="city").text
    assert post(inspector, "memories", **PROFILE).json()["total"] == 4


def test_the_store_is_let_go_when_idle_and_a_job_that_takes_it_is_reported(
    client, priya, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(idle_store, "LINGER", 0.01)
    client.close()
    inspector = serve()
    assert keys(inspector)["total"] == 5
    with filelock.FileLock(tmp_path / "store" / "store.lock", timeout=60):
        refusal = post(inspector, "memories", **PROFILE)
        assert refusal.status_code == 409 and "Stop the job" in refusal.text
    assert post(inspector, "memories", **PROFILE).status_code == 200


def test_the_command_prints_its_address_and_stops_on_ctrl_c(tmp_path):
    with fill(Job(tmp_path / "job")).process("ui", "--read-only") as process:
        try:
            origin, _, token = process.stdout.readline().strip().partition("/?token=")
            headers = {"Authorization": f"Bearer {token}"}
            page = httpx.post(f"{origin}/api/keys", json={}, headers=headers, trust_env=False).json()
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, page["job"], page["read_only"]) == (0, "assistant", True)
