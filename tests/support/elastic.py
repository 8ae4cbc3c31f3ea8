"""The Elasticsearch and OpenSearch servers that the tests are given. `.ci/elastic` starts both."""

import importlib.util
import os
import uuid
from contextlib import contextmanager

import httpx


class Server:
    def __init__(self, clazz, module):
        self.clazz, self._module, self._variable = clazz, module, f"{clazz.upper()}_URL"

    @property
    def url(self):
        return os.environ.get(self._variable, "").rstrip("/")

    def missing(self):
        if not self.url:
            return f"needs a server: set {self._variable}"
        if not importlib.util.find_spec(self._module):
            return f"needs the extra `{self.clazz}`"
        return None

    def call(self, method, path, body=None, **options):
        response = httpx.request(method, self.url + path, json=body, timeout=120, trust_env=False, **options)
        assert response.is_success, response.text
        return response.json()

    def indexes(self, prefix):
        return sorted(self.call("GET", f"/{prefix}*/_alias?expand_wildcards=all"))

    @contextmanager
    def fresh(self, folder):
        prefix = f"test-{uuid.uuid4().hex}"
        try:
            yield {"clazz": self.clazz, "url": self.url, "index_prefix": prefix, "timeout": 60}
        finally:
            for index in self.indexes(prefix):
                self.call("DELETE", f"/{index}")
