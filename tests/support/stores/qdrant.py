"""The embedded Qdrant."""

import shutil
import uuid
from contextlib import contextmanager


def missing():
    return None


@contextmanager
def fresh(folder):
    path = folder / f"qdrant-{uuid.uuid4().hex}"
    try:
        yield {"clazz": "qdrant", "path": str(path)}
    finally:
        shutil.rmtree(path, ignore_errors=True)
