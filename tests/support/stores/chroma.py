"""Chroma's embedded engine."""

import importlib.util
import shutil
import uuid
from contextlib import contextmanager


def missing():
    return None if importlib.util.find_spec("chromadb") else "needs the `chroma` extra"


@contextmanager
def fresh(folder):
    path = folder / f"chroma-{uuid.uuid4().hex}"
    try:
        yield {"clazz": "chroma", "path": str(path)}
    finally:
        shutil.rmtree(path, ignore_errors=True)
