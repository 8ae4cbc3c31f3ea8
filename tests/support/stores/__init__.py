"""The stores that tests run on: one module for each.

A module has `missing()`, which says why the store cannot be tested on this machine or returns None, and
`fresh(folder)`, a context manager that yields the job-file entry of a new store, without its `name`.
"""

import importlib
import pkgutil

import pytest

from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config import descriptors

_FOUND = {m.name: importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)}
STORES = {name: module for name, module in _FOUND.items() if hasattr(module, "fresh")}


def fresh(name, folder):
    """As the module's `fresh`, but skips the test if the store is missing."""
    if reason := STORES[name].missing():
        pytest.skip(f"{name}: {reason}")
    return STORES[name].fresh(folder)


def build(entry):
    """A new handle, made as a job makes it."""
    kind = ResourceType.VECTOR_STORE
    return descriptors.build({(kind, "store"): ResourceDescriptor(**entry)}, kind, "store", None)
