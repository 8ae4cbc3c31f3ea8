"""The sources and sinks that Flink's connectors serve."""
