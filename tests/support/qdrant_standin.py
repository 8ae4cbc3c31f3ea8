"""A loopback stand-in for a Qdrant server, for tests. It is not Qdrant.

It serves the part of the REST API that `QdrantServer` uses. Requests are validated with qdrant-client's
generated models, which forbid unknown fields. Points, filters, conditional upserts and searches are
handled by Qdrant's real engine (Edge); routes, aliases, statuses and authentication are written here.

    with QdrantStandIn() as server:
        store = QdrantServer(server.url)
        server.down()  # connections are refused; the data stays
        server.up()
"""

import asyncio
import collections
import shutil
import ssl
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path

import orjson
import pydantic
import qdrant_edge as edge
from aiohttp import web
from qdrant_client import models

MAX_REQUEST_BYTES = 32 << 20
PARAMS = {"vectors", "sparse_vectors", "shard_number", "replication_factor", "write_consistency_factor"}


class Failure(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


class QdrantStandIn:
    """With `tls`, trust `ca_file`. With `client_certificates` too, present `ca_file` and `key_file`."""

    def __init__(self, api_key=None, tls=False, client_certificates=False, version="1.19.0"):
        self.api_key, self.version = api_key, version
        self._tls, self._client_certificates = tls, client_certificates
        self.port = 0
        self.ca_file = self.key_file = None
        #: Seconds to wait before each reply, after the request has taken effect.
        self.delay = 0
        #: Each request takes one: an HTTP status or a `web.Response` to answer with, or None to go on.
        self.faults = collections.deque()
        #: Requests so far, by (method, path).
        self.requests = collections.Counter()
        #: What a request to create a collection gets for the fields that it leaves out.
        self.defaults = {}
        self.collections, self.aliases = {}, {}
        self._runner = None

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def options(self):
        """The store's entry in a job file."""
        return {"url": self.url}

    def start(self):
        self._folder = Path(tempfile.mkdtemp(prefix="qdrant-standin-"))
        self._context = self._make_certificate() if self._tls else None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="qdrant-standin", daemon=True)
        self._thread.start()
        self.up()
        return self

    def stop(self):
        self.down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for collection in self.collections.values():
            collection.shard.close()
        shutil.rmtree(self._folder)

    def up(self):
        """Listen, on the same port as before."""
        if self._runner is None:
            asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def down(self):
        """Stop listening, and drop every connection."""
        runner, self._runner = self._runner, None
        if runner is not None:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    async def _listen(self):
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._context).start()
        self.port = self._runner.addresses[0][1]

    def _make_certificate(self):
        self.ca_file, self.key_file = str(self._folder / "cert.pem"), str(self._folder / "key.pem")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = "-subj /CN=stand-in -addext subjectAltName=IP:127.0.0.1"
        files = ["-out", self.ca_file, "-keyout", self.key_file]
        subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.ca_file, self.key_file)
        if self._client_certificates:
            context.load_verify_locations(self.ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    async def _handle(self, request):
        self.requests[request.method, request.path] += 1
        body = await request.read()
        fault = self.faults.popleft() if self.faults else None
        if isinstance(fault, web.Response):
            return fault
        if request.path != "/" and self.api_key and request.headers.get("api-key") != self.api_key:
            return web.Response(status=401, text="Invalid API key or JWT")
        status = 200
        try:
            if fault:
                raise Failure(fault, "A fault that the test asked for")
            if request.path == "/":
                reply = {"title": "qdrant - vector search engine", "version": self.version}
            else:
                reply = {"result": self._route(request, body), "status": "ok", "time": 0.0}
        except Failure as failure:
            status, reply = failure.status, {"status": {"error": failure.message}, "time": 0.0}
        except pydantic.ValidationError as error:
            status, reply = 400, {"status": {"error": f"Format error in JSON body: {error}"}, "time": 0.0}
        if self.delay:
            await asyncio.sleep(self.delay)
        return web.Response(status=status, body=orjson.dumps(reply), content_type="application/json")

    def _route(self, request, body):
        done = {
            "operation_id": 0,
            "status": "completed" if request.query.get("wait") == "true" else "acknowledged",
        }
        match request.method, *request.path.strip("/").split("/"):
            case "GET", "collections":
                return {"collections": [{"name": name} for name in self.collections]}
            case "POST", "collections", "aliases":
                return self._create_aliases(models.ChangeAliasesOperation.model_validate_json(body))
            case "GET", "collections", name:
                return self._find(name).describe()
            case "PUT", "collections", name:
                return self._create(name, models.CreateCollection.model_validate_json(body))
            case "PATCH", "collections", name:
                self._find(name).change(models.UpdateCollection.model_validate_json(body))
                return True
            case "DELETE", "collections", name:
                return self._delete(name)
            case "PUT", "collections", name, "index":
                self._find(name).index(models.CreateFieldIndex.model_validate_json(body))
                return done
            case "POST", "collections", name, "points":
                return self._find(name).retrieve(models.PointRequest.model_validate_json(body))
            case "POST", "collections", name, "points", "scroll":
                return self._find(name).scroll(models.ScrollRequest.model_validate_json(body))
            case "POST", "collections", name, "points", "count":
                return self._find(name).count(models.CountRequest.model_validate_json(body))
            case "POST", "collections", name, "points", "query":
                return self._find(name).query(models.QueryRequest.model_validate_json(body))
            case "POST", "collections", name, "points", "query", "batch":
                searches = models.QueryRequestBatch.model_validate_json(body).searches
                return list(map(self._find(name).query, searches))
            case "GET", "readyz":
                return "all shards are ready"
            case "POST", "collections", name, "points", "batch":
                operations = models.UpdateOperations.model_validate_json(body).operations
                for operation in operations:
                    self._find(name).update(operation)
                return [done] * len(operations)
        raise Failure(404, "The stand-in has no such route")

    def _find(self, name):
        try:
            return self.collections[self.aliases.get(name, name)]
        except KeyError:
            raise Failure(404, f"Not found: Collection `{name}` doesn't exist!") from None

    def _create(self, name, request):
        if name in self.collections:
            raise Failure(409, f"Wrong input: Collection `{name}` already exists!")
        if name in self.aliases:
            raise Failure(400, f"Wrong input: `{name}` is an alias")
        missing = {field: value for field, value in self.defaults.items() if getattr(request, field) is None}
        request = request.model_copy(update=missing)
        self.collections[name] = Collection(self._folder / uuid.uuid4().hex, request)
        return True

    def _delete(self, name):
        self.aliases = {alias: target for alias, target in self.aliases.items() if target != name}
        collection = self.collections.pop(name, None)
        if collection is not None:
            collection.shard.close()
            shutil.rmtree(collection.path)
        return collection is not None

    def _create_aliases(self, request):
        aliases = {
            each.create_alias.alias_name: each.create_alias.collection_name for each in request.actions
        }
        for alias, target in aliases.items():
            if target not in self.collections:
                raise Failure(404, f"Not found: Collection `{target}` doesn't exist!")
            if alias in self.collections:
                raise Failure(409, f"Wrong input: Collection `{alias}` already exists!")
        self.aliases.update(aliases)
        return True


class Collection:
    def __init__(self, path, request):
        self.path, self.request, self.indexes = path, request, {}
        dense = {
            name: edge.EdgeVectorParams(params.size, getattr(edge.Distance, params.distance.value))
            for name, params in request.vectors.items()
        }
        sparse = {name: edge.EdgeSparseVectorParams() for name in request.sparse_vectors or {}}
        config = edge.EdgeConfig(dense, sparse, max_search_threads=1, wal_enabled=False)
        self.shard = edge.EdgeShard.create(str(path), config)

    def change(self, update):
        self.request.metadata |= update.metadata or {}
        changed = update.params.model_dump(exclude_none=True) if update.params else {}
        changed["optimizers_config"] = update.optimizers_config or self.request.optimizers_config
        self.request = self.request.model_copy(update=changed)

    def describe(self):
        optimizers = self.request.model_dump(exclude_none=True).get("optimizers_config", {})
        config = {
            "params": self.request.model_dump(include=PARAMS, exclude_none=True),
            **self.request.model_dump(include={"quantization_config"}, exclude_none=True),
            "hnsw_config": {"m": 0, "ef_construct": 100, "full_scan_threshold": 10_000},
            "optimizer_config": {"default_segment_number": 0, "flush_interval_sec": 5, **optimizers},
            "metadata": self.request.metadata,
        }
        state = {"status": "green", "optimizer_status": "ok", "segments_count": 1}
        return {**state, "config": config, "payload_schema": self.indexes}

    def index(self, request):
        schema = request.field_schema
        if isinstance(schema, models.PayloadSchemaType):
            described = {"data_type": schema.value}
        else:
            described = {"data_type": schema.type.value, "params": schema.model_dump(exclude_none=True)}
        schema = getattr(edge.PayloadSchemaType, described["data_type"].title())
        self.shard.update(edge.UpdateOperation.create_field_index(request.field_name, schema))
        self.indexes[request.field_name] = {**described, "points": 0}

    def retrieve(self, request):
        return [record_of(each) for each in self.shard.retrieve(request.ids, *selected(request))]

    def scroll(self, request):
        scroll = edge.ScrollRequest(
            request.offset, request.limit, filter_of(request.filter), *selected(request)
        )
        records, offset = self.shard.scroll(scroll)
        return {"points": [record_of(each) for each in records], "next_page_offset": offset}

    def count(self, request):
        return {"count": self.shard.count(edge.CountRequest(request.exact, filter_of(request.filter)))}

    def query(self, request):
        if request.limit < 1:
            raise Failure(422, "Validation error in JSON body: limit must be 1 or larger")
        if request.query is None or isinstance(request.query, models.OrderByQuery):
            by = request.query and request.query.order_by
            order = by and edge.OrderBy(by.key, getattr(edge.Direction, by.direction.value.title()))
            payload = request.with_payload or False
            scroll = edge.ScrollRequest(None, request.limit, filter_of(request.filter), payload, False, order)
            return {"points": [record_of(each) | {"score": 1} for each in self.shard.scroll(scroll)[0]]}
        query = edge.Query.Nearest(vector_of(getattr(request.query, "nearest", request.query)), request.using)
        params = edge.SearchParams(exact=bool(request.params and request.params.exact))
        search = edge.QueryRequest(
            request.limit, query=query, filter=filter_of(request.filter), params=params
        )
        return {
            "points": [{"id": h.id, "version": h.version, "score": h.score} for h in self.shard.query(search)]
        }

    def update(self, operation):
        if isinstance(operation, models.DeleteOperation):
            update = edge.UpdateOperation.delete_points_by_filter(filter_of(operation.delete.filter))
        else:
            points = [
                edge.Point(
                    point.id, {name: vector_of(each) for name, each in point.vector.items()}, point.payload
                )
                for point in operation.upsert.points
            ]
            update = edge.UpdateOperation.upsert_points(points, filter_of(operation.upsert.update_filter))
        self.shard.update(update)


def selected(request):
    return True if request.with_payload is None else request.with_payload, request.with_vector or False


def vector_of(vector):
    return (
        edge.SparseVector(vector.indices, vector.values)
        if isinstance(vector, models.SparseVector)
        else vector
    )


def record_of(record):
    vectors = record.vector and {
        name: vector if isinstance(vector, list) else {"indices": vector.indices, "values": vector.values}
        for name, vector in record.vector.items()
    }
    return {"id": record.id, "payload": record.payload, "vector": vectors}


def filter_of(condition):
    match condition:
        case None:
            return None
        case list():
            return [filter_of(each) for each in condition]
        case models.Filter(min_should=None):
            return edge.Filter(*map(filter_of, (condition.must, condition.should, condition.must_not)))
        case models.HasIdCondition():
            return edge.HasIdCondition(set(condition.has_id))
        case models.FieldCondition(match=models.MatchValue(value=value)):
            return edge.FieldCondition(condition.key, match=edge.MatchValue(value))
        case models.FieldCondition(match=models.MatchAny(any=values)):
            return edge.FieldCondition(condition.key, match=edge.MatchAny(values))
        case models.FieldCondition(range=models.Range() as bounds):
            return edge.FieldCondition(condition.key, range=edge.RangeFloat(**bounds.model_dump()))
    raise Failure(400, f"The stand-in does not know the condition {type(condition).__name__}")
