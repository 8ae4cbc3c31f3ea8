"""`chat/` uses `memory/` through `chat_api`, and no object through its private members."""

import ast

from tests.test_imports import PACKAGE, imports_of

FILES = sorted((PACKAGE / "chat").glob("*.py"))
OPEN_TO_CHAT = {"chat_api", "items", "long_term", "sets", "types"}


def private_accesses(source):
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]


def test_chat_touches_no_private_member_of_another_object():
    assert private_accesses("self._own._theirs = other.__class__") == ["self._own._theirs"]
    found = [(file.name, access) for file in FILES for access in private_accesses(file.read_text("utf-8"))]
    assert found == []


def test_chat_imports_only_the_handles_the_types_and_its_interface_from_memory():
    names = {name for file in FILES for name in imports_of(file) if name.startswith("flink_memory.memory.")}
    assert {name.split(".")[2] for name in names} == OPEN_TO_CHAT
