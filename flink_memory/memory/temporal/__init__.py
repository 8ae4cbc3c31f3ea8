"""Which fact holds at which time."""
