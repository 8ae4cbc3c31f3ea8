"""A job file whose sources map columns to facts, and Debezium's events for it."""

import json

import yaml

DAY = 86_400_000
#: 2024-01-01, in milliseconds.
EPOCH = 1_704_067_200_000
MEMORY = {
    "embedding_model_setups": [{"name": "embedder", "clazz": "flink_memory.testing.HashingEmbedder"}],
    "vector_stores": [{"name": "store", "clazz": "qdrant", "path": "store"}],
    "agent": {
        "job-identifier": "test",
        "long-term-memory": {"embedding-model-setup": "embedder", "vector-store": "store"},
    },
}
CUSTOMERS = {
    "path": "customers.jsonl",
    "format": "debezium-json",
    "key": ["tenant", "id"],
    "facts": {"set": "profile", "columns": ["city", "tags"]},
}


def row(city="Porto", tags=None, tenant="acme", id=1):
    return {"tenant": tenant, "id": id, "city": city, "tags": tags}


def change(op, before, after, day):
    return {"op": op, "before": before, "after": after, "source": {"ts_ms": EPOCH + day * DAY}, "ts_ms": 1}


def named(kind):
    return {"name": f"io.debezium.{kind}"}


def decimal(scale):
    return {
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": str(scale)},
    }


def encoded(op="c", day=0, **columns):
    """An event with its schema. Each column is its type, and the value that is sent."""
    fields = [{"field": name, **kind} for name, (kind, _) in columns.items()]
    sides = [{"field": side, "type": "struct", "fields": fields} for side in ("before", "after")]
    after = {name: sent for name, (_, sent) in columns.items()}
    return {"schema": {"type": "struct", "fields": sides}, "payload": change(op, None, after, day)}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_job(folder, **sections):
    (folder / "job.yaml").write_text(yaml.safe_dump(MEMORY | sections, sort_keys=False))
    return folder / "job.yaml"


def read_lines(folder):
    """Files of the same moment go by the number at the end of their names."""
    files = sorted(folder.glob("part-*"), key=lambda f: (f.stat().st_mtime_ns, len(f.name), f.name))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]
