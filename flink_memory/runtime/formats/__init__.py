"""The bytes that cross to Java, and that Flink keeps in its state."""
