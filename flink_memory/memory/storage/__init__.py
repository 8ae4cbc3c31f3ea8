"""How a memory becomes a point in a store."""
