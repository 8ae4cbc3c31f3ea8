"""Values and their checks, with no I/O."""
