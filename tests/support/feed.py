"""What a reader of the change feed does with it."""


def fold(rows):
    """The current value of each memory, by key, set and id."""
    current = {}
    for row in rows:
        key = tuple(row["key"]) if isinstance(row["key"], list) else row["key"]
        if row["id"] is None:
            current = {at: v for at, v in current.items() if at[0] != key or row["set"] not in (None, at[1])}
            continue
        current.pop((key, row["set"], row["previous_id"]), None)
        current.pop((key, row["set"], row["id"]), None)
        if row["kind"] in ("added", "replaced", "kept"):
            current[key, row["set"], row["id"]] = row["value"]
    return current


def value_of(item):
    """A fact's bare value, or the text of any other memory."""
    return item.value if item.fact_value is None else item.fact_value
