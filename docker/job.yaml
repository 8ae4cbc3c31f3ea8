# The example assistant on the services of compose.yaml. It needs no API key.
modules: ../jobs

agents:
  - name: assistant
    actions:
      - {name: remember, function: "assistant:remember", listen_to: [input]}
    chat_model_setups:
      - {name: chat, clazz: local, model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
    embedding_model_setups:
      - {name: embedder, clazz: sentence-transformers, model: sentence-transformers/all-MiniLM-L6-v2}
    vector_stores:
      - {name: store, clazz: qdrant, url: "http://qdrant:6333"}

agent:
  job-identifier: assistant
  error-handling-strategy: dead-letter
  max-in-flight: 8
  long-term-memory:
    chat-model-setup: chat
    embedding-model-setup: embedder
    vector-store: store
    sets:
      profile:
        attributes:
          - {name: name}
          - {name: city}
          - {name: job}
          - {name: diet, pinned: true}
          - {name: allergy, many: true, pinned: true}

flink:
  execution.checkpointing.interval: 5s

source:
  kafka: {bootstrap-servers: "kafka:19092", topics: [chats], group: assistant}
  key: user
  time: time
  idleness: 1 min

sink:
  kafka:
    bootstrap-servers: kafka:19092
    topic: replies
    key: user

failures:
  kafka: {bootstrap-servers: "kafka:19092", topic: failed}
