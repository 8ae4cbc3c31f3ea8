"""From one inbox entry to its result."""
