# Learns from chats and from a customer database: `flink-memory run jobs/profiles/job.yaml`.
# It needs no API key. docs/how-to/streams.md explains each part.
agents:
  - name: support
    actions:
      - {name: listen, function: "support:listen", listen_to: [input]}
      - {name: follow_up, function: "support:follow_up", listen_to: [timer]}
    chat_model_setups:
      - {name: chat, clazz: local, model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
    embedding_model_setups:
      - name: embedder
        clazz: sentence-transformers
        model: sentence-transformers/all-MiniLM-L6-v2
        backend: onnx
        onnx_model: Xenova/all-MiniLM-L6-v2
        onnx_file: onnx/model_quantized.onnx
    vector_stores:
      - {name: store, clazz: qdrant, path: memory}

agent:
  job-identifier: profiles
  max-in-flight: 8
  long-term-memory:
    chat-model-setup: chat
    embedding-model-setup: embedder
    vector-store: store
    sets:
      profile:
        extract_after: {idle: 5min, messages: 20}
        attributes: [{name: name}, {name: city}, {name: plan}, {name: diet}]

flink:
  execution.checkpointing.interval: 5s

sources:
  chats:
    path: chats.jsonl
    key: [tenant, user.id]
    time: time
  customers:
    path: customers.jsonl
    format: debezium-json
    key: [tenant, id]
    facts: {set: profile, columns: {name: full_name, city: city, plan: plan}}

changes: {path: out/changes}

sinks:
  follow-ups: {path: out/follow-ups}
  profiles:
    table: |
      CREATE TABLE profiles (
        tenant STRING, id STRING, name STRING, city STRING, plan STRING, diet STRING,
        PRIMARY KEY (tenant, id) NOT ENFORCED
      ) WITH ('connector' = 'filesystem', 'path' = 'out/profiles', 'format' = 'debezium-json')
    query: |
      SELECT key_parts[1], key_parts[2],
        MAX(`value`) FILTER (WHERE attribute = 'name'),
        MAX(`value`) FILTER (WHERE attribute = 'city'),
        MAX(`value`) FILTER (WHERE attribute = 'plan'),
        MAX(`value`) FILTER (WHERE attribute = 'diet')
      FROM facts
      WHERE `set` = 'profile' AND subject = 'user'
      GROUP BY key_parts[1], key_parts[2]
