"""What the PostgreSQL store must do beyond the contract suite, on servers of these tests' own."""

import asyncio
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from random import Random

import pytest

from flink_memory import Memory, MemoryClient, VectorMemoryBlock
from flink_memory.errors import ConfigError, StoreError, StoreUnavailableError
from flink_memory.loop import wait
from flink_memory.stores import postgres, remote
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.filters import EVERYTHING, AnyOf, Compare, Owner, Scope, Tagged
from flink_memory.stores.point import ORDER
from flink_memory.stores.postgres import PostgresStore
from flink_memory.testing import HashingEmbedder
from flink_memory.testing.points import INFO, id_of, images, point, unchanged, unit
from tests.cli.conftest import Job
from tests.cluster.processes import free_port, until
from tests.conftest import values
from tests.support.postgres_server import PASSWORD, Postgres
from tests.support.stores.postgres import execute
from tests.test_fork import in_a_fork

psycopg = pytest.importorskip("psycopg", reason="needs the extra `postgres`")


@pytest.fixture(scope="module")
def server():
    with Postgres(autovacuum="off") as server:
        server.execute(f"CREATE USER ada PASSWORD '{PASSWORD}'")
        yield server


@pytest.fixture
def url(server):
    """Of a new database, in which the extension is not created yet."""
    server.execute(f"CREATE DATABASE {(name := 'db_' + uuid.uuid4().hex)}")
    yield server.url.removesuffix("postgres") + name
    server.execute(f"DROP DATABASE {name} (FORCE)")


@pytest.fixture
def created(closing):
    def create(url, **options):
        store = closing(PostgresStore(url, **options))
        wait(store.open()) or wait(store.create(INFO))
        return store

    return create


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "_BACK_OFF", lambda _: 0.05)


def as_ada(url):
    return url.replace("//postgres:", "//ada:")


@contextmanager
def one_line(kind, pattern):
    with pytest.raises(kind, match=pattern) as caught:
        yield
    error = caught.value
    assert type(error) is kind or (kind is StoreError and not isinstance(error, StoreUnavailableError))
    assert "\n" not in str(error) and "hunter" not in str(error)
    assert error.__cause__ is None and (error.__context__ is None or error.__suppress_context__)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"url": "http://ada:hunter2@127.0.0.1"}, "must be like"),
        ({"url": "postgresql+psycopg://ada:hunter2@127.0.0.1"}, "must be like"),
        ({"url": "host=127.0.0.1 password=hunter2"}, "must be like"),
        ({"url": "postgresql://ada:x@hunter2@127.0.0.1/db"}, "Percent-encode"),
        ({"url": "postgresql://ada:12/hunter2@127.0.0.1/db"}, "Percent-encode"),
        ({"url": "postgresql://ada:hunter2%zz@127.0.0.1/db"}, "Percent-encode"),
        ({"url": "postgresql://ada:hunter2/db"}, "must be like"),
        ({"url": "postgresql://ada:hunter2@127.0.0.1/db?pgbouncer=true"}, "libpq's parameters"),
        ({"url": ["postgresql://127.0.0.1"]}, "must be like"),
        ({"url": "postgresql://127.0.0.1?target_session_attrs=any"}, "standby can lack"),
        ({"url": "postgresql://127.0.0.1?client_encoding=LATIN1"}, "must be UTF8"),
        ({"url": "postgresql://ada:hunter2@127.0.0.1", "password": "hunter3"}, "hold none"),
        *(
            ({"table": name}, "`table` must be")
            for name in ("", "A", "a__1", "a_", 'a"', "a.b.c", "a" * 41, 7)
        ),
        ({"timeout": 0}, "`timeout`"),
    ],
)
def test_a_wrong_option_is_refused_without_its_password(options, pattern):
    with one_line(ConfigError, pattern):
        PostgresStore(**{"url": "postgresql://127.0.0.1", **options})


def test_its_repr_has_the_hosts_and_no_secret():
    store = PostgresStore("postgres://ada:hunter2@127.0.0.1:1,127.0.0.1:2/db?sslpassword=hunter3", "s.t")
    assert repr(store) == "PostgresStore('postgresql://127.0.0.1:1,127.0.0.1:2/db', table='s.t')"


def test_without_psycopg_the_install_command_is_named():
    script = "import sys; sys.modules['psycopg'] = None; from flink_memory.stores import postgres as p; "
    line = [sys.executable, "-c", script + "p.PostgresStore('postgresql://127.0.0.1')"]
    assert "pip install 'psycopg[binary]" in subprocess.run(line, capture_output=True, text=True).stderr


def test_each_wrong_address_gets_one_line(server, closing):
    def opening(url):
        wait(closing(PostgresStore(url, max_retries=1)).open())

    nowhere = server.url.replace(str(server.port), str(free_port()))
    with one_line(StoreUnavailableError, r"127.0.0.1:\d+/postgres failed 2 time.*Connection refused"):
        opening(nowhere)
    for url, pattern in {
        server.url.replace(PASSWORD, "hunter3"): "authentication failed.* Check the user and the password",
        server.url.replace(f":{PASSWORD}", ""): "no password supplied.* Check the user and the password",
        server.url + "x": '"postgresx" does not exist.* Create that database',
        server.url + "?sslmode=require": "SSL was required.* Check `sslmode`",
        server.url + "?sslmode=yes": "invalid sslmode value.* Correct `url`",
        server.url + "?connect_timeout=soon": "connect_timeout.* Correct `url`",
    }.items():
        with one_line(StoreError, pattern):
            opening(url)


def test_another_kind_of_server_is_named(closing):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as connection:
                connection.recv(1000)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        with one_line(StoreError, "names a PostgreSQL server"):
            wait(closing(PostgresStore(f"postgresql://127.0.0.1:{listener.getsockname()[1]}/db")).open())


def test_a_password_of_its_own_needs_no_encoding(server, url, created):
    server.execute("CREATE USER bo SUPERUSER PASSWORD 'a@b/c%d é'")
    created(url.replace(f"postgres:{PASSWORD}", "bo"), password="a@b/c%d é")


def test_a_server_that_will_not_do_is_refused(server, url, created, monkeypatch):
    server.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with one_line(StoreError, "keeps text in LATIN1"):
        created(server.url.removesuffix("postgres") + "latin")
    with one_line(StoreError, "no schema in this user's search path"):
        created(url + "?options=-csearch_path%3Dnowhere")
    with one_line(StoreError, 'schema "nowhere" does not exist'):
        created(url, table="nowhere.memory")
    monkeypatch.setattr(postgres, "MINIMUM_VERSION", 99)
    with one_line(StoreError, r"has version \d\d. Upgrade it to 99"):
        created(url)


def test_a_server_without_pgvector_is_refused(server, url, created):
    if int(server.execute("SHOW server_version_num")[0][0]) < 180000:
        pytest.skip("only PostgreSQL 18 can be told to look for extensions elsewhere")
    with one_line(StoreError, "lacks the extension pgvector. Install it"):
        created(url + f"?options=-cextension_control_path%3D{server.data}")


def test_a_plain_user_is_told_what_to_ask_for_and_keeps_its_rights_through_a_rebuild(url, created):
    with one_line(StoreError, "administrator run this in that database: CREATE EXTENSION vector"):
        created(as_ada(url))
    execute(url, 'CREATE SCHEMA "Add ons"; CREATE EXTENSION vector SCHEMA "Add ons"')
    execute(url, 'GRANT USAGE ON SCHEMA "Add ons" TO ada')
    with one_line(StoreError, "permission denied for schema public.* Grant"):
        created(as_ada(url))
    owner = created(url)
    execute(url, "GRANT SELECT, INSERT, UPDATE, DELETE ON flink_memory TO ada")
    store = created(as_ada(url))
    wait(store.write([point(1), point(2, owner="bob")]))
    wait(owner.rebuild(INFO, unchanged))
    wait(store.write([point(1, 2)]))
    wait(store.remove(Owner("bob")))
    assert list(wait(store.nearest(unit(1), Scope("s"), 5))) == [id_of(1)]


def test_a_check_says_what_creating_would_meet_and_creates_nothing(url, closing):
    def check(url, **options):
        store = closing(postgres.PostgresStore(url, **options))
        assert wait(store.open()) is None
        wait(store.check_creatable())

    with one_line(StoreError, "CREATE EXTENSION vector"):
        check(as_ada(url))
    with one_line(StoreError, "does not exist. Create it"):
        check(url, table="nowhere.memory")
    check(url)
    assert not execute(url, "SELECT 1 FROM pg_extension WHERE extname = 'vector'")
    assert not execute(url, "SELECT 1 FROM pg_class WHERE relname LIKE 'flink_memory%'")
    execute(url, "CREATE EXTENSION vector")
    with one_line(StoreError, "permission denied for schema public.* Grant"):
        check(as_ada(url))


@pytest.mark.parametrize("name", ["flink_memory", "flink_memory__0"])
def test_a_foreign_table_is_refused_and_left_alone(url, created, name):
    execute(url, f"CREATE TABLE {name} AS SELECT 7 AS n")
    with one_line(StoreError, f"'{name}' at .* is not a flink-memory store"):
        created(url)
    assert execute(url, f"SELECT * FROM {name}") == [(7,)]


def test_a_rebuild_drops_only_its_own_tables(url, created):
    store = created(url)
    wait(created(url, table="flink_memory_2").write([point(1)]))
    execute(url, "CREATE TABLE flink_memory__7 ()")
    wait(store.rebuild(info := StoreInfo("it's a \\ \0 é %s $1", 3), unchanged))
    assert wait(store.open()) == info
    tables = execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
    assert tables == [("flink_memory_2__0",), ("flink_memory__1",), ("flink_memory__7",)]


def test_a_later_format_is_refused(url, created):
    created(url)
    execute(url, f"""COMMENT ON VIEW flink_memory IS 'flink-memory {{"format": {FORMAT + 1}}}'""")
    with one_line(StoreError, "Upgrade flink-memory"):
        created(url)


def test_creators_race_for_the_extension_too(url, closing):
    stores = [closing(PostgresStore(url, table=f"t{n % 3}")) for n in range(6)]

    async def race():
        await asyncio.gather(*(store.open() for store in stores))
        return await asyncio.gather(*(store.create(INFO) for store in stores))

    assert wait(race()) == [INFO] * 6


def test_an_error_shows_no_text_here_or_in_the_servers_log(server, url, created):
    stale = created(url)
    wait(created(url).rebuild(StoreInfo("wider", 12), unchanged))
    with one_line(StoreError, "reindexed for another embedding model"):
        wait(stale.write([point(1, body="a hunter's secret")]))
    assert "hunter's" not in server.log.read_text()


def test_half_characters_and_long_names_come_back_as_they_went(url, created):
    store, long = created(url), Random(0).randbytes(8000).hex()
    texts = ["\ud83d", "\ude00", "\ud83d\ude00", "\uffff0000", "\0", long + "a", long + "b"]
    points = [point(n, scope=t, owner=t, body=t, tags=frozenset([t])) for n, t in enumerate(texts)]
    wait(store.write(points))
    for each, text in zip(points, texts, strict=True):
        for where in (Scope(text), Owner(text), Tagged([text]), Scope(text) & Tagged([text])):
            assert images(wait(store.select(where, None, 9, True))) == images([each])


def test_a_filter_beyond_the_protocols_limit_is_no_outage(url, created):
    store = created(url)
    with one_line(StoreError, "more parts than PostgreSQL takes"):
        wait(store.count(AnyOf(tuple(Compare("n", "gt", n) for n in range(33_000)))))
    assert wait(store.count(EVERYTHING)) == 0


def test_a_removal_goes_on_past_one_transaction(url, created, monkeypatch):
    monkeypatch.setattr(postgres, "_REMOVED_AT_ONCE", 7)
    store = created(url)
    wait(store.write([point(n, tags=frozenset("ab"[n % 2])) for n in range(70)]))
    wait(store.remove(Tagged(["a"])))
    assert wait(store.count(EVERYTHING)) == wait(store.count(Tagged(["b"]))) == 35


def test_writers_and_removers_in_any_order_never_deadlock(url, created):
    store = created(url, max_retries=0, timeout=120)

    async def work(seed):
        random = Random(seed)
        for step in range(15):
            numbers = random.sample(range(200), 150)
            await store.write([point(n, 1 + step, vector=None, tags=frozenset("ab"[n % 2])) for n in numbers])
            await store.remove(random.choice([Tagged(["a"]), Scope("s") & Tagged(["b"]), Owner("ann")]))

    async def together():
        await asyncio.gather(*map(work, range(5)))

    wait(together())


def test_a_request_that_times_out_ends_on_the_server_too(url, created):
    store = created(url, timeout=120)
    hasty = PostgresStore(url, timeout=2, max_retries=5)
    wait(hasty.open())
    hasty.max_retries = 0
    with psycopg.connect(url) as holder:
        holder.execute("LOCK flink_memory")
        with one_line(StoreUnavailableError, "no answer in 2 s|statement timeout"):
            wait(hasty.write([point(1)]))
        until(lambda: not execute(url, "SELECT pid FROM pg_locks WHERE NOT granted"))
    assert wait(store.count(EVERYTHING)) == 0


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_process_has_connections_of_its_own(url):
    with MemoryClient(PostgresStore(url, max_retries=0, timeout=120), HashingEmbedder()) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        notes.add("before")

        def work():
            with client:
                return len(notes.add("in the child"))

        assert in_a_fork(work) == 1
        assert values(notes.get()) == ["before", "in the child"]


def test_closing_leaves_no_connection(server, url, created):
    wait(created(url).close())
    sessions = "SELECT pid FROM pg_stat_activity WHERE application_name = 'flink-memory'"
    until(lambda: not server.execute(sessions))


def test_a_chat_block_takes_the_url(url):
    def memory():
        block = VectorMemoryBlock(name="turns", vector_store=url, embed_model=HashingEmbedder())
        assert PASSWORD not in repr(block)
        return Memory.from_defaults(session_id="s", memory_blocks=[block])

    (first := memory()).put("My boiler hums at night")
    first.flush()
    first.close()
    second = memory()
    assert "boiler hums" in second.get(input="the boiler")[0].content
    second.close()


def test_after_a_purge_erased_text_is_in_no_file_of_the_database(server, url, tmp_path):
    def files_with(text):
        execute(url, "CHECKPOINT")
        return [f for f in (server.data / "base").rglob("*") if f.is_file() and text in f.read_bytes()]

    job = Job(tmp_path / "job")
    job.path.write_text(job.path.read_text().replace("qdrant, path: store", f'postgres, url: "{url}"'))
    with job.client() as client:
        for key, word in (("ada", "Zanzibar"), ("bo", "Lisbon")):
            notes = client.for_key(key).get_or_create_memory_set("notes")
            notes.add([f"{word} {n}" for n in range(20)], infer=False)
    execute(url, "ANALYZE")
    # The catalog's samples may be compressed, which would hide them from a search of the files.
    assert not execute(url, "SELECT attname FROM pg_stats s WHERE s::text ~ 'Zanzibar'")
    job("forget", "ada", "--yes")
    assert files_with(b"Zanzibar")
    job("purge", "--yes")
    assert files_with(b"Lisbon") and not files_with(b"Zanzibar")


def test_a_read_touches_no_more_of_the_table_with_ten_times_the_keys(url, created):
    """By the server's count of pages, with the statistics missing, out of date, and fresh."""
    store, read = created(url, timeout=120), []
    common = Tagged(["current", "scheduled"])

    def add(keys):
        def item(key, n):
            tags = frozenset(["current", f"position {n}"])
            return point(key * 20 + n, scope=f"s{key}", owner=f"o{key}", tags=tags, terms=frozenset([n]))

        points = [item(key, n) for n in range(19) for key in keys]
        for each in points:
            each.numbers = dict.fromkeys(ORDER, 1)
        wait(store.write(points + [point(key * 20 + 19, scope="catalog", owner=f"o{key}") for key in keys]))

    async def explained(query):
        [[plan]] = await store._run(("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) " + query[0], query[1]))
        read.append(plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"])

    def pages():
        read.clear()
        for where in (
            Scope("s7") & common,
            Scope("s7") & common & Tagged([f"position {n}" for n in range(200)]),
            Scope("catalog") & Owner("o7"),
            Owner("o7") & ~Scope("catalog"),
            Tagged(["a job's notice"]),
        ):
            wait(store.nearest(unit(1), where, 10))
            wait(store.containing([1, 2], where))
            wait(store.count(where))
            wait(store.first(where, 5))
            wait(store.select(where, None, 256, False))
        return read

    store.ask = explained
    add(range(150))
    assert max(pages()) < 60, read
    execute(url, "ANALYZE")
    add(range(150, 1500))
    assert max(pages()) < 60, read
    execute(url, "ANALYZE")
    assert max(pages()) < 60, read


def test_acknowledged_writes_outlast_a_kill_even_where_commits_do_not_wait(created):
    with Postgres(synchronous_commit="off", wal_writer_delay="10s") as server:
        store = created(server.url, max_retries=2, timeout=120)
        for n in range(5):
            wait(store.write([point(n)]))
        wait(store.remove(Owner("nobody") | Compare("none", "gt", 0)))
        server.down()
        with one_line(StoreUnavailableError, "failed 3 time"):
            wait(store.count(EVERYTHING))
        server.up()
        assert wait(store.count(EVERYTHING)) == 5


def test_a_standby_is_never_read_until_it_is_promoted(created):
    with Postgres() as primary:
        created(primary.url)
        with Postgres(primary) as standby:
            with one_line(StoreUnavailableError, "hot standby"):
                created(standby.url, max_retries=0)
            store = created(primary.url.replace("@", f"@127.0.0.1:{standby.port},"), timeout=120)
            wait(store.write([point(1)]))
            until(lambda: standby.execute("SELECT id FROM flink_memory"))
            primary.down()
            with one_line(StoreUnavailableError, "hot standby"):
                wait(store.count(EVERYTHING))
            standby.execute("SELECT pg_promote()")
            wait(store.write([point(2)]))
            assert wait(store.count(EVERYTHING)) == 2
