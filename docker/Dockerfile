# Flink's own image, with Python and flink-memory: a JobManager, a TaskManager and a client.
# From the repository's root: docker build -f docker/Dockerfile -t flink-memory .
ARG FLINK_VERSION=2.3.0
FROM flink:${FLINK_VERSION}-java17

USER root
# The compiler and the JDK build our jar, and on arm64 also those of PyFlink's libraries that have no wheel.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        python3-venv python3-dev build-essential openjdk-17-jdk-headless maven \
    && rm -rf /var/lib/apt/lists/*

ENV VIRTUAL_ENV=/opt/flink-memory \
    PATH=/opt/flink-memory/bin:$PATH \
    XDG_CACHE_HOME=/opt/flink-memory/cache \
    HF_HOME=/models \
    HF_HUB_DISABLE_TELEMETRY=1 \
    DO_NOT_TRACK=1

# "local" adds PyTorch, for models that run in the TaskManager. With hosted models only, leave it out.
# A store other than Qdrant needs the extra of its name.
ARG EXTRAS=local,postgres
RUN --mount=target=/src,readwrite \
    JAVA_HOME=/usr/lib/jvm/java-17-openjdk-$(dpkg --print-architecture) /src/docker/install.sh "/src${EXTRAS:+[$EXTRAS]}" \
    && install -d -o flink -g flink /models "$FLINK_HOME/checkpoints" "$FLINK_HOME/savepoints" \
    && chown -R flink:flink "$XDG_CACHE_HOME" \
    && rm -rf /root/.m2

USER flink
CMD ["flink-memory", "--help"]
