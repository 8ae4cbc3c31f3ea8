# Flink, Qdrant and Kafka on one machine. None of them asks for a login, so their ports stay on loopback.
name: flink-memory

x-flink: &flink
  image: flink-memory
  pull_policy: never
  environment:
    JOB_MANAGER_RPC_ADDRESS: jobmanager
    FLINK_PROPERTIES: |
      execution.checkpointing.dir: file:///opt/flink/checkpoints
      execution.checkpointing.savepoint-dir: file:///opt/flink/savepoints
  volumes:
    - checkpoints:/opt/flink/checkpoints
    - savepoints:/opt/flink/savepoints
    - models:/models

services:
  jobmanager:
    <<: *flink
    build: {context: .., dockerfile: docker/Dockerfile}  # the other two use this image
    command: jobmanager
    ports: ["127.0.0.1:8081:8081"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8081"]
      interval: 3s
      retries: 40

  taskmanager:
    <<: *flink
    command: taskmanager
    restart: unless-stopped
    depends_on:
      jobmanager: {condition: service_healthy}

  # docker compose run --rm client flink-memory submit docker/job.yaml --cluster jobmanager:8081
  client:
    <<: *flink
    profiles: [client]
    working_dir: /project
    volumes:
      - ./job.yaml:/project/docker/job.yaml:ro
      - ../jobs:/project/jobs:ro
      - models:/models
    depends_on:
      taskmanager: {condition: service_started}
      qdrant: {condition: service_started}
      topics: {condition: service_completed_successfully}

  qdrant:
    image: qdrant/qdrant:v1.19.0
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    ports: ["127.0.0.1:6333:6333"]
    volumes: ["qdrant:/qdrant/storage"]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      retries: 12

  topics:
    image: apache/kafka:4.1.0
    depends_on:
      kafka: {condition: service_healthy}
    command:
      - bash
      - -ec
      - >-
        for topic in chats replies failed; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --partitions 2 --topic $$topic;
        done

volumes: {checkpoints: {}, savepoints: {}, models: {}, qdrant: {}, kafka: {}}
