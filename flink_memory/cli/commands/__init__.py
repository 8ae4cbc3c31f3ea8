"""The commands. `cli/main.py` registers them."""
