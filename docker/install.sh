#!/usr/bin/env bash
# Makes the Flink in $FLINK_HOME ready for agents, with a new Python environment in $VIRTUAL_ENV.
# Its argument is flink-memory as pip takes it, such as "/src[local]".
set -euo pipefail

bridge=$(echo "$FLINK_HOME"/opt/flink-python-*.jar)
version=$(basename "${bridge##*/flink-python-}" .jar)

python3 -m venv "$VIRTUAL_ENV"
"$VIRTUAL_ENV/bin/pip" install --no-cache-dir "$1" "apache-flink==$version"
"$VIRTUAL_ENV/bin/python" -c "from flink_memory.flink import connector; connector.jar()"

# Python can be loaded once in a process, so its bridge must belong to Flink and not to any one job.
cp "$bridge" "$FLINK_HOME/lib/"
cat >>"$FLINK_HOME/conf/config.yaml" <<SETTINGS

classloader.parent-first-patterns.additional: pemja.
python.executable: $VIRTUAL_ENV/bin/python
python.client.executable: $VIRTUAL_ENV/bin/python
SETTINGS

# For checkpoints on s3://, gs://, and abfs:// or wasb://.
for plugin in s3-fs-presto gs-fs-hadoop azure-fs-hadoop; do
    mkdir -p "$FLINK_HOME/plugins/$plugin"
    ln "$FLINK_HOME/opt/flink-$plugin-$version.jar" "$FLINK_HOME/plugins/$plugin/"
done
