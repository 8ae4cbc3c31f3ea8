import json
from pathlib import Path
from uuid import UUID

from flink_memory.memory.types.keys import canonical_key

VECTORS = Path(__file__).parents[2] / "java-bridge/src/test/resources/keys.json"


def key(spelt):
    if isinstance(spelt, dict):
        return bytes.fromhex(spelt["hex"]) if "hex" in spelt else UUID(spelt["uuid"])
    return tuple(map(key, spelt)) if isinstance(spelt, list) else spelt


def test_keys_are_those_that_java_is_held_to():
    vectors = json.loads(VECTORS.read_bytes())
    assert vectors
    assert [canonical_key(key(vector["key"])) for vector in vectors] == [v["canonical"] for v in vectors]
