# yaml-language-server: $schema=job-file.schema.json

agents:
  - name: assistant
    actions:
      # The function `remember` in assistant.py is called for every input record.
      - {name: remember, function: "assistant:remember", listen_to: [input]}
    chat_model_setups:
      # This small model runs in the job's own process. To use a hosted one, write instead:
      # {name: chat, clazz: litellm, model: openai/gpt-6-luna}
      - {name: chat, clazz: local, model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
    embedding_model_setups:
      # The last three lines run the model in 8-bit integers. Without them it runs on PyTorch, more slowly.
      - name: embedder
        clazz: sentence-transformers
        model: sentence-transformers/all-MiniLM-L6-v2
        backend: onnx
        onnx_model: Xenova/all-MiniLM-L6-v2
        onnx_file: onnx/model_quantized.onnx
    vector_stores:
      - {name: store, clazz: qdrant, path: memory}

agent:
  # The store keeps the job's memory under this name.
  job-identifier: assistant
  # The local model reads one message at a time. Remove this limit for a hosted model.
  max-in-flight: 8
  long-term-memory:
    chat-model-setup: chat
    embedding-model-setup: embedder
    vector-store: store
    sets:
      profile:
        # A small model looks only for these attributes. A capable one finds other facts too.
        attributes:
          - {name: city}
          - {name: job}
          - {name: diet}
          - {name: allergy, many: true}

flink:
  parallelism.default: 1
  execution.checkpointing.interval: 5s

# Each value of the field `user` has its own memory. With no `sink`, outputs go to the terminal.
source: {path: messages.jsonl, key: user, time: time}
