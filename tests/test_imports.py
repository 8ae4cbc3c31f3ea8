"""What importing the package may do, and which of its parts may import which."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import flink_memory

PACKAGE = Path(flink_memory.__file__).parent
FILES = sorted(PACKAGE.rglob("*.py"))
#: For each package, its parts in rows. A part imports only from itself and from the rows above it.
ROWS = {
    "flink_memory": [
        {"errors"},
        {"loop", "metrics"},
        {"batching"},
        {"models"},
        {"stores"},
        {"memory"},
        {"chat"},
        {"api", "inputs"},
        {"config"},
        {"client"},
        {"integrations", "service"},
        {"runtime"},
        {"flink"},
        {"inspector", "testing"},
        {"cli"},
        {"__init__", "__main__"},
    ],
    "flink_memory.memory": [
        {"types"},
        {"storage"},
        {"extraction"},
        {"txn"},
        {"temporal"},
        {"retrieval"},
        {"writing"},
        {"items"},
        {"sets"},
        {"long_term", "autocommit"},
        {"admin", "chat_api", "__init__"},
    ],
    "flink_memory.runtime": [
        {"formats", "code", "logs"},
        {"standing"},
        {"runs"},
        {"committer", "java_values", "messages", "outside", "preload"},
        {"java_calls"},
        {"java_agent"},
        {"java_plan"},
        {"launch"},
        {"host"},
        {"bridge", "__init__"},
    ],
}
HEAVY = {
    "chromadb",
    "elasticsearch",
    "litellm",
    "opensearchpy",
    "psycopg",
    "pyflink",
    "qdrant_client",
    "qdrant_edge",
    "sentence_transformers",
    "torch",
    "transformers",
}

IMPORT_ALL = """
import importlib, sys

attempts = []

def refuse(*arguments):
    attempts.append(arguments)
    raise RuntimeError(f"An import reached out: {arguments}")

NETWORK = {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}
sys.addaudithook(lambda event, arguments: event in NETWORK and refuse(event, arguments))

import pyflink.java_gateway
pyflink.java_gateway.launch_gateway = refuse

for name in sys.argv[1:]:
    importlib.import_module(name)
assert not attempts, attempts
"""


def python(script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def module_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)


def imports_of(file):
    """The dotted names that a file imports, wherever in it."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = module_of(file).split(".")[: -node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def test_every_module_imports_without_a_gateway_or_the_network():
    names = [module_of(file).removesuffix(".__init__") for file in FILES if file.stem != "__main__"]
    assert python(IMPORT_ALL + "print('imported')", *names) == ["imported"]


def test_importing_the_package_loads_nothing_else():
    script = "import sys; before = set(sys.modules); import flink_memory; print(*set(sys.modules) - before)"
    assert [name for name in python(script) if name.split(".")[0] not in sys.stdlib_module_names] == [
        "flink_memory"
    ]


def test_writing_an_agent_loads_no_heavy_library():
    names = sorted(set(flink_memory.__all__) - {"AgentsExecutionEnvironment"})
    loaded = python(f"import sys; from flink_memory import {', '.join(names)}; print(*sys.modules)")
    assert not HEAVY.intersection(loaded)


@pytest.mark.parametrize("package", ROWS)
def test_a_part_imports_only_from_the_rows_above_it(package):
    row = {part: number for number, parts in enumerate(ROWS[package]) for part in parts}

    def part_of(name):
        return name.removeprefix(f"{package}.").split(".")[0] if name.startswith(f"{package}.") else None

    wrong = [
        f"{module_of(file)} imports {name}"
        for file in FILES
        if (own := part_of(module_of(file)))
        for name in imports_of(file)
        if part_of(name) not in (None, own) and row.get(part_of(name), len(row)) >= row[own]
    ]
    assert wrong == []


def test_only_the_flink_package_imports_pyflink():
    importers = {
        file.relative_to(PACKAGE).parts[0]
        for file in FILES
        for name in imports_of(file)
        if name.startswith("pyflink")
    }
    assert importers == {"flink"}


def test_no_modules_import_each_other():
    """Imports inside functions, and those for type checking, count too."""
    modules = {module_of(file): file for file in FILES}
    graph = {
        module: {part for name in imports_of(file) for part in (name, name.rpartition(".")[0])}
        & modules.keys()
        for module, file in modules.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)


@pytest.mark.parametrize("name", flink_memory.__all__)
def test_an_exported_name_resolves(name):
    assert getattr(flink_memory, name).__name__ == name
    assert name in dir(flink_memory)


def test_an_unknown_name_is_an_import_error():
    with pytest.raises(ImportError):
        from flink_memory import Nothing  # noqa: F401
