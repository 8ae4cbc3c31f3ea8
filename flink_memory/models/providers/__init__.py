"""Where providers differ in ways that litellm does not hide."""
