"""From items and proposed facts to changes."""
