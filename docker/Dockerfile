# Flink, Python and flink-memory in one image: a JobManager, a TaskManager and a client.
# From the repository's root: docker build -f docker/Dockerfile -t flink-memory .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jdk-headless maven \
    && rm -rf /var/lib/apt/lists/*

# "local" adds PyTorch, for models that run in the TaskManager. With hosted models only, make it empty.
ARG EXTRAS=local
COPY pyproject.toml README.md LICENSE /src/
COPY java-bridge /src/java-bridge
COPY flink_memory /src/flink_memory
RUN pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}" && rm -rf /src

RUN useradd --create-home --uid 9999 flink \
    && install -d -o flink /opt/flink /models
USER flink
WORKDIR /home/flink
ENV PATH=/opt/flink/bin:$PATH \
    HF_HOME=/models \
    HF_HUB_DISABLE_TELEMETRY=1 \
    DO_NOT_TRACK=1

# Containers reach each other by name, so Flink listens on every address inside its own.
RUN flink-memory prepare-cluster /opt/flink \
    && mkdir /opt/flink/checkpoints /opt/flink/savepoints \
    && sed -i -E -e '/^(#|taskmanager\.host:)/d' \
        -e 's/^(.*\.bind-(host|address)):.*/\1: 0.0.0.0/' \
        -e 's/^(jobmanager\.rpc\.address|rest\.address):.*/\1: jobmanager/' /opt/flink/conf/config.yaml

RUN python -c "from flink_memory.flink import connector; connector.jar()" && rm -rf .m2

CMD ["flink-memory", "--help"]
