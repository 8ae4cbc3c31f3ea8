import cloudpickle
import pytest

from flink_memory.errors import ConfigError
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.qdrant import qdrant
from flink_memory.stores.server import QdrantServer

URL = "http://127.0.0.1:6333"  # No test here opens a store.


def test_a_path_is_embedded_and_a_url_is_a_server(tmp_path):
    embedded, server = qdrant(path=tmp_path, cache_mb=0), qdrant(url=f" {URL}/ ", collection="c")
    assert isinstance(embedded.store, EmbeddedQdrant) and embedded.embedded
    assert isinstance(server, QdrantServer) and not server.embedded
    assert (server.url, server.collection) == (URL, "c")
    for store in (embedded, server):
        assert repr(cloudpickle.loads(cloudpickle.dumps(store))) == repr(store)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "exactly one"),
        ({"path": "p", "url": URL}, "exactly one"),
        ({"path": " "}, "needs `path`"),
        ({"path": URL}, "as `url`"),
        ({"path": "p", "api_key": "secret"}, "no option `api_key`"),
        ({"path": "p", "cache_mb": -1}, "cache_mb"),
        ({"url": URL, "apikey": "secret"}, "Did you mean `api_key`"),
        ({"url": "127.0.0.1:6333"}, "must look like"),
        ({"url": "http://127.0.0.1:port"}, "must look like"),
        ({"url": "http://me:secret@127.0.0.1"}, "as `api_key`"),
        ({"url": f"{URL}?api-key=secret"}, "as `api_key`"),
        ({"url": URL, "api_key": "secret\nsecret"}, "one line"),
        ({"url": URL, "collection": "a/b"}, "collection"),
        ({"url": URL, "collection": "a--1"}, "collection"),
        ({"url": URL, "timeout": "5s"}, "timeout"),
        ({"url": URL, "max_retries": -1}, "max_retries"),
        ({"url": URL, "ca_file": "ca.pem"}, "https"),
        ({"url": []}, "must look like"),
        ({"url": [URL, "https://127.0.0.1"]}, "all be"),
        ({"url": URL, "shards": 0}, "shards"),
        ({"url": URL, "replicas": 2, "write_consistency": 3}, "cannot be more"),
        ({"url": URL, "on_disk": "perhaps"}, "on_disk"),
        ({"url": URL, "quantization": "int4"}, "int8 or none"),
        ({"url": URL, "write_ordering": "weak"}, "medium or strong"),
    ],
)
def test_a_wrong_option_is_named_without_its_secret(options, problem):
    with pytest.raises(ConfigError, match=problem) as error:
        qdrant(**options)
    assert "secret" not in str(error.value)
