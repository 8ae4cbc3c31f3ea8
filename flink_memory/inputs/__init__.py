"""From users' files and messages to keyed, timed records."""
