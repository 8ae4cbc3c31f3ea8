"""The Elasticsearch and OpenSearch servers that the tests are given. `.ci/elastic` starts both."""

import functools
import importlib.util
import json
import os
import ssl
import subprocess
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

_tls = functools.cache(httpx.create_ssl_context)


class Server:
    def __init__(self, clazz, module):
        self.clazz, self._module, self._variable = clazz, module, f"{clazz.upper()}_URL"

    @property
    def url(self):
        return os.environ.get(self._variable, "").rstrip("/")

    @property
    def account(self):
        """As options of a store. Its rights must cover the indexes `test-*`."""
        names = {name: f"{self.clazz}_{name}".upper() for name in ("user", "password")}
        return {name: os.environ[variable] for name, variable in names.items() if variable in os.environ}

    def client(self):
        auth = tuple(self.account.values()) or None
        return httpx.Client(base_url=self.url, auth=auth, timeout=120, trust_env=False, verify=_tls())

    def missing(self):
        if not self.url:
            return f"needs a server: set {self._variable}"
        if not importlib.util.find_spec(self._module):
            return f"needs the extra `{self.clazz}`"
        return None

    def call(self, method, path, body=None):
        with self.client() as client:
            response = client.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json()

    def indexes(self, prefix):
        return sorted(self.call("GET", f"/{prefix}*/_alias?expand_wildcards=all"))

    @contextmanager
    def fresh(self, folder):
        prefix = f"test-{uuid.uuid4().hex}"
        try:
            yield {
                "clazz": self.clazz,
                "url": self.url,
                "index_prefix": prefix,
                "timeout": 60,
                **self.account,
            }
        finally:
            for index in self.indexes(prefix):
                self.call("DELETE", f"/{index}")


class Relay(ThreadingHTTPServer):
    """Stands on loopback in front of a server, and lets a test change its answers.

    `faults` maps a part of a path to a list of functions. Each is used once, and is given the real answer. It
    changes that in place, or returns a status and a body to send instead.
    """

    def __init__(self, server, tls_folder=None):
        super().__init__(("127.0.0.1", 0), _Relayed)
        self.faults, self.requests = {}, []
        self.upstream = server.client()
        self.url = f"http{'s' if tls_folder else ''}://127.0.0.1:{self.server_port}"
        if tls_folder:
            self.ca_file, key = str(tls_folder / "cert.pem"), str(tls_folder / "key.pem")
            command = (
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
                "-subj /CN=relay -addext subjectAltName=IP:127.0.0.1"
            )
            subprocess.run(
                [*command.split(), "-out", self.ca_file, "-keyout", key], check=True, capture_output=True
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.ca_file, key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
        self.upstream.close()

    def handle_error(self, request, client_address):
        """A store that has given up on an answer has closed its socket."""


class _Relayed(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, self.headers.get("authorization")))
        headers = {"content-type": self.headers["content-type"]}
        real = self.server.upstream.request(self.command, self.path, content=body, headers=headers)
        status, answer = real.status_code, real.json()
        for part, faults in self.server.faults.items():
            if part in self.path and faults:
                status, answer = faults.pop(0)(answer) or (status, answer)
        self.send_response(status)
        self.send_header("content-type", "text/html" if isinstance(answer, str) else "application/json")
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass
