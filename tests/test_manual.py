"""The lists in the manual are complete. `make docs` checks its links."""

import re
from pathlib import Path

import griffe
import pytest

import flink_memory
from flink_memory import testing
from flink_memory.integrations import flink_agents

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
API = DOCS / "reference" / "api"
DOCUMENTED = [
    name for page in API.glob("*.md") for name in re.findall(r"^::: (\S+)", page.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def package():
    """The package as the API reference reads it: from its source, without importing it."""
    extensions = griffe.load_extensions(str(API / "blocking_twins.py"))
    return griffe.load(
        "flink_memory",
        search_paths=[ROOT],
        extensions=extensions,
        allow_inspection=False,
        resolve_aliases=True,
        resolve_external=False,
    )


def test_the_api_reference_has_every_public_name_once():
    modules = (flink_memory, testing, flink_agents)
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert public - set(DOCUMENTED) == set()
    assert len(DOCUMENTED) == len(set(DOCUMENTED))


def test_the_api_reference_has_every_class_that_a_public_member_gives(package):
    documented = [package.modules_collection[name] for name in DOCUMENTED]
    members = [member for cls in documented for member in cls.all_members.values() if not member.is_class]
    annotations = [
        member.annotation
        for member in members
        if not member.name.startswith("_")
        and not (member.docstring and member.docstring.value.startswith("Internal"))
        and isinstance(member.annotation, griffe.Expr)
    ]
    paths = {part.canonical_path for whole in annotations for part in whole if isinstance(part, griffe.Expr)}
    ours = [package.modules_collection[path] for path in paths if path.startswith("flink_memory.")]
    given = {thing.canonical_path for thing in ours if thing.is_class}
    assert "flink_memory.client.KeyMemory" in given
    assert given - {thing.canonical_path for thing in documented} == set()


def test_a_blocking_twin_is_shown_as_a_method_with_its_arguments(package):
    twin = package["MemorySet.search"]
    assert twin.is_function
    assert [parameter.name for parameter in twin.parameters][:2] == ["self", "query"]
    assert "asearch" in twin.docstring.value


@pytest.mark.parametrize("listing", [ROOT / "README.md", DOCS / "index.md"], ids=lambda path: path.name)
def test_every_page_is_linked(listing):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", listing.read_text())
    linked = {listing.parent / link for link in links}
    assert {path for path in linked if not path.exists()} == set()
    assert set(DOCS.rglob("*.md")) - set(API.glob("*.md")) - linked - {listing} == set()
