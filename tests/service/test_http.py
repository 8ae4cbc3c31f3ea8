"""The HTTP API, on a server in a process of its own."""

import os
import time
from uuid import UUID

import jwt
import pytest
from typer.testing import CliRunner

from flink_memory import ConfigError
from flink_memory.cli.main import app
from flink_memory.service.app import MAX_BODY
from tests.cli.conftest import Job
from tests.service.conftest import SECRET, bearer, post, serving, values

CITY = [{"attribute": "city", "value": "Graz"}]


def token(*arguments, secret=SECRET):
    return CliRunner().invoke(app, ["token", *arguments], env={"FLINK_MEMORY_TOKEN": secret})


def test_a_fact_is_added_found_corrected_ended_and_deleted(api):
    ada = {"key": "ada", "set": "profile"}
    post(api, "add", **ada, facts=[{"attribute": "city", "value": "Porto"}], at="2025-01-01T00:00:00Z")
    [fact] = post(api, "add", **ada, facts=CITY, metadata={"by": "crm"})["ids"]
    post(api, "add", **ada, text="Prefers the window seat", infer=False)

    found = post(api, "search", **ada, query="city", filters={"by": "crm"})
    assert values(found) == ["city: Graz"]
    assert "city: Graz" in post(api, "context", **ada, query="city")["context"]
    assert values(post(api, "get", **ada, as_of="2025-02-01T00:00:00Z")) == ["city: Porto"]
    assert post(api, "sets", key="ada")["sets"] == ["profile"]

    read = {"id": fact, "version": found["items"][0]["version"]}
    assert post(api, "correct", **ada, **read, value="Linz")["fact_value"] == "Linz"
    assert post(api, "delete", 409, **ada, **read)["code"] == "changed"
    assert values(post(api, "history", **ada, id=fact)) == ["city: Porto", "city: Graz", "city: Linz"]
    assert post(api, "end", **ada, id=fact)["valid_to"]
    for dry_run in (True, False):
        assert values(post(api, "delete", **ada, id=fact, dry_run=dry_run)) == ["city: Linz", "city: Graz"]
    post(api, "delete", 404, **ada, id=fact)

    assert post(api, "forget", key="ada") == {"found": True}
    assert post(api, "get", **ada) == {"items": []}
    assert post(api, "sets", key="ada")["sets"] == []


def test_a_set_that_a_caller_makes_takes_the_default_of_the_first_program_that_opens_it(api, served_job):
    for name in ("notes", "profile"):
        post(api, "add", key="newcomer", set=name, text="From a caller", infer=False)
    with served_job.client() as client:
        memory = client.for_key("newcomer")
        memory.get_or_create_memory_set("notes").add("From the job")
        with pytest.raises(ConfigError, match="need a chat model"):
            memory.get_memory_set("profile").add("From the job")
    post(api, "add", key="newcomer", set="notes", text="As the job does")
    notes = post(api, "get", key="newcomer", set="notes")
    assert values(notes) == ["From a caller", "From the job", "As the job does"]


def test_an_add_that_is_refused_makes_no_set(api):
    post(api, "add", 400, key="refused", set="notes", text="No model reads this")
    assert post(api, "sets", key="refused")["sets"] == []


def test_a_set_that_a_caller_makes_has_the_mask_that_a_program_gave_to_other_keys(api, served_job):
    def added(key, name):
        post(api, "add", key=key, set=name, text="Write to ada@example.org", infer=False)
        return values(post(api, "get", key=key, set=name))

    with served_job.client() as client:
        client.for_key("known").get_or_create_memory_set("tickets", redact=True)
        assert added("first", "tickets") == added("second", "tickets") == ["Write to [email]"]
        assert added("first", "letters") == ["Write to ada@example.org"]
        for key in ("known", "first", "second"):
            client.for_key(key).get_or_create_memory_set("tickets", redact=False)
        assert added("third", "tickets") == ["Write to ada@example.org"]


def test_keys_of_every_text_and_type_stay_apart_and_are_those_of_the_client(api, served_job):
    plain = [1, "1", True, "true", ["a", 1], ["a", "1"], '["a", 1]', "", "../a/b?c=%2F#\0\n🧠", 2**70]
    keys = [({"key": key}, key) for key in plain] + [
        ({"key": "00ff", "key_type": "bytes"}, b"\0\xff"),
        ({"key": str(UUID(int=7)), "key_type": "uuid"}, UUID(int=7)),
        ({"key": str(2**80), "key_type": "int"}, 2**80),
    ]
    for n, (named, _) in enumerate(keys):
        post(api, "add", **named, set="own", facts=[{"value": f"number {n}"}])
    with served_job.client() as client:
        for n, (named, key) in enumerate(keys):
            assert values(post(api, "search", **named, set="own", query="number")) == [f"number {n}"]
            assert [item.value for item in client.for_key(key).get_memory_set("own").get()] == [f"number {n}"]


def test_only_health_and_the_description_need_no_token(api):
    forged = jwt.encode({}, "another secret of more than thirty-two bytes")
    unsigned = jwt.encode({}, None, "none")
    misspelt, expired = jwt.encode({"user": "ada"}, SECRET), jwt.encode({"exp": int(time.time()) - 5}, SECRET)
    for wrong in ("x", SECRET[:-1], forged, unsigned, misspelt, expired, jwt.encode({"key": None}, SECRET)):
        post(api, "search", 401, wrong, key="ada", set="profile", query="city")
    none = {"Authorization": ""}
    assert [api.get(path, headers=none).status_code for path in ("/metrics", "/mcp", "/other")] == [401] * 3
    assert api.get("/health", headers=none).json() == {"status": "ok"}
    assert "/v1/search" in api.get("/openapi.json", headers=none).json()["paths"]
    assert 'flink_memory_request_seconds_count{path="/v1/search",status="401"} 7' in api.get("/metrics").text


@pytest.mark.parametrize(("options", "hours"), [((), 24), (("--expires", "30d"), 720)])
def test_a_token_expires(options, hours):
    claims = jwt.decode(token("--key", "bo", *options).stdout.strip(), SECRET, ["HS256"])
    assert claims["exp"] - time.time() == pytest.approx(hours * 3600, abs=60)


def test_a_backends_clock_may_be_a_little_ahead(api):
    for claim in ("iat", "nbf"):
        for ahead, status in ((30, 200), (600, 401)):
            post(api, "sets", status, jwt.encode({"key": "bo", claim: int(time.time()) + ahead}, SECRET))


def test_an_expiry_in_milliseconds_is_refused(api):
    claims = {"key": "bo", "exp": int(1000 * time.time())}
    assert "in seconds" in post(api, "sets", 401, jwt.encode(claims, SECRET))["message"]


def test_a_token_that_only_seems_limited_is_refused(api):
    for claims in ({"sub": "bo"}, {"sub": "bo", "read_only": True}, {"key_type": "int"}):
        assert "claim key" in post(api, "sets", 401, jwt.encode(claims, SECRET), key="ada")["message"]
    post(api, "sets", token=jwt.encode({"sub": "bo", "key": "bo"}, SECRET))
    post(api, "sets", token=jwt.encode({"sub": "bo", "tenant": "acme"}, SECRET), key=["acme", 1])
    assert "needs --key" in token("--key-type", "int").stderr


def test_a_limited_token_reaches_only_its_own(api):
    own, tenant, reader = (
        token(*limit).stdout.strip() for limit in (["--key", "bo"], ["--tenant", "acme"], ["--read-only"])
    )
    post(api, "add", token=own, set="profile", facts=CITY)
    post(api, "add", token=tenant, key=["acme", 1], set="profile", facts=CITY)
    [shared] = post(api, "add", key="cy", set="desk", shared=True, facts=CITY)["ids"]

    assert values(post(api, "get", token=reader, key="bo", set="profile")) == ["city: Graz"]
    assert values(post(api, "get", token=own, set="desk", shared=True)) == ["city: Graz"]
    edits = {
        "add": {"facts": CITY},
        "correct": {"id": "x", "value": "y"},
        "end": {"id": "x"},
        "delete": {"id": "x"},
    }
    reads = {"search": {"query": "x"}, "context": {"query": "x"}, "get": {}, "history": {"id": "x"}}
    for route, body in (edits | reads | {"forget": {}}).items():
        for limited, other in ((own, "cy"), (tenant, "acme"), (tenant, ["acme2", 1]), (tenant, [1, "acme"])):
            post(api, route, 403, limited, key=other, set="profile", **body)
        if route not in reads:
            post(api, route, 403, reader, key="bo", set="profile", **body)
    post(api, "add", 403, own, set="desk", shared=True, facts=CITY)
    post(api, "delete", 403, key="bo", set="desk", shared=True, id=shared)
    assert api.get("/metrics", headers=bearer(own)).status_code == 403


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b'{"set": "s", "query": "q"}', 400, "`key`"),
        (b'{"key": 1.5, "set": "s", "query": "q"}', 400, "'key' is wrong"),
        (b'{"key": "\\ud83d", "set": "s", "query": "q"}', 400, "surrogate"),
        (b'{"key": "zz", "key_type": "bytes", "set": "s", "query": "q"}', 400, "not of the type bytes"),
        (b'{"key": "a", "set": "s", "query": "q", "top_k": 3}', 400, "'top_k' is wrong"),
        (b'{"key": "a", "set": "s", "query": "q", "limit": 1001}', 400, "'limit' is wrong"),
        (b'{"key": "a", "set": "s", "query": "q", "filters": {"a": {"like": 1}}}', 400, "like"),
        (b'{"key": "a", "set": "", "query": "q"}', 400, "name"),
        (b"{broken", 400, "one JSON object"),
        (b"[" * 100_000, 400, "body"),
        (b" " * (MAX_BODY + 1), 413, "1 MiB"),
        ((b" " * MAX_BODY, b"  "), 413, "1 MiB"),
    ],
    ids=range(12),
)
def test_a_bad_request_is_told_what_is_wrong(api, body, status, message):
    response = api.post("/v1/search", content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, message in response.json()["message"]) == (status, True), response.text


def test_read_only_and_the_rate_are_enforced(api, served_job):
    with serving(served_job, "--read-only", "--max-rate", "1") as limited:
        post(limited, "forget", 403, key="bo")
        statuses = {limited.post("/v1/sets", json={"key": "bo"}).status_code for _ in range(5)}
        assert 429 in statuses
        post(limited, "sets", token=token("--key", "bo").stdout.strip())


def test_a_missing_or_short_secret_is_explained(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "FLINK_MEMORY_TOKEN"}
    with Job(tmp_path / "job").process("serve", env=environment) as process:
        assert "Set FLINK_MEMORY_TOKEN" in process.communicate()[1]
    assert "32 characters" in str(token("--read-only", secret="short").stderr)
