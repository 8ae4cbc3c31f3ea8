"""From text to the facts that a model proposes."""
