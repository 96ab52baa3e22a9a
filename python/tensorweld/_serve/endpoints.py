"""The protocol's HTTP endpoints, and the metrics."""

from __future__ import annotations

import json
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tensorweld import _core
from tensorweld._serve.batching import Arrays, Batcher
from tensorweld._serve.protocol import VERSION, Failure, Model

_JSON_LENGTH = "Inference-Header-Content-Length"
_SECONDS = [step * 10.0**power for power in range(-4, 2) for step in (1, 2, 5)]


class Replicas(Protocol):
    count: int

    async def run(self, inputs: Arrays) -> tuple[str, Arrays]:
        """The name of the replica that made the call, and the outputs."""

    async def running(self) -> int: ...


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, Failure):
        return _json({"error": error.message}, error.status)
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.url.path}: {error.detail}"
        return _json({"error": message}, error.status_code, error.headers)
    return _json({"error": f"internal error: {error!r}"}, 500)


async def _on_error(request: Request, error: Exception) -> Response:
    return _error_response(request, error)


def _byte_count(request: Request, header: str) -> int | None:
    text = request.headers.get(header)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Failure(f"expected a number of bytes in {header}, got {text[:40]!r}")
    return None if text is None else int(text)


async def _read_body(request: Request, limit: int) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            raise Failure(f"the body is larger than the limit of {limit} bytes", 413)

    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise Failure(f"expected the Content-Encoding gzip or deflate, got {encoding[:40]!r}", 415)
    check(_byte_count(request, "Content-Length") or 0)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            check(size := size + len(chunk))
    except ClientDisconnect:
        raise Failure("the connection closed before the body's end") from None
    if encoding == "identity":
        return b"".join(chunks)
    decompressor = zlib.decompressobj(zlib.MAX_WBITS + (16 if encoding == "gzip" else 0))
    try:
        body = decompressor.decompress(b"".join(chunks), limit + 1)
    except zlib.error as error:
        raise Failure(f"the body is not {encoding} data: {error}") from None
    check(len(body))
    if not decompressor.eof:
        raise Failure(f"the body's {encoding} data is cut short")
    return body


class _Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "tensorweld", "registry": self.registry}
        self.requests = Counter("requests", "Inference requests, by HTTP status", ["status"], **shared)
        self.seconds = Histogram(
            "request_seconds", "From a request's arrival to its result", buckets=_SECONDS, **shared
        )
        self.calls = Counter("calls", "Successful calls of the engine, each for one batch", ["replica"], **shared)
        self.call_seconds = Histogram("call_seconds", "A batch's way to a replica and back", buckets=_SECONDS, **shared)
        self.pending = Gauge("pending_requests", "Requests in the queue or with a replica", **shared)
        self.replicas = Gauge("replicas", "Replicas that are running", **shared)


class Endpoints:
    def __init__(self, model: Model, replicas: Replicas, *, max_rows: int, max_queue: int, max_body: int) -> None:
        self._model, self._replicas, self._max_body = model, replicas, max_body
        # One batch travels while another runs, and any more would only be smaller. Lone requests lose nothing so.
        calls = replicas.count * (2 if max_rows > 1 else 8)
        self._batcher = Batcher(self._call, calls=calls, max_rows=max_rows, max_queue=max_queue)
        self._metrics = _Metrics()

    def application(self) -> Starlette:
        routes = []
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            routes += [
                Route(f"{model}/infer", self._infer, methods=["POST"]),
                Route(f"{model}/ready", self._for_model(self._ready)),
                Route(model, self._for_model(self._model_metadata)),
            ]
        routes += [
            Route("/v2", self._server_metadata),
            Route("/v2/health/live", self._live),
            Route("/v2/health/ready", self._ready),
            Route("/metrics", self._report_metrics),
        ]
        return Starlette(
            routes=routes, exception_handlers=dict.fromkeys([Failure, HTTPException, Exception], _on_error)
        )

    def _require_model(self, request: Request) -> None:
        name, version = request.path_params["name"], request.path_params.get("version", VERSION)
        if name != self._model.name:
            raise Failure(f"there is no model {name!r}; this server has {self._model.name!r}", 404)
        if version != VERSION:
            raise Failure(f"there is no version {version!r}; this server has {VERSION!r}", 404)

    def _for_model(self, endpoint: Callable[[Request], Awaitable[Response]]) -> Callable[..., Awaitable[Response]]:
        async def checked(request: Request) -> Response:
            self._require_model(request)
            return await endpoint(request)

        return checked

    async def _infer(self, request: Request) -> Response:
        start = time.perf_counter()
        try:
            response = await self._result(request)
            self._metrics.seconds.observe(time.perf_counter() - start)
        except Exception as error:
            response = _error_response(request, error)
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def _result(self, request: Request) -> Response:
        self._require_model(request)
        self._batcher.require_room()
        json_length = _byte_count(request, _JSON_LENGTH)
        asked = self._model.read_request(await _read_body(request, self._max_body), json_length)
        with self._metrics.pending.track_inprogress():
            results = await self._batcher.infer(asked.inputs)
        body, json_length = self._model.write_response(asked, results)
        if json_length is None:
            return Response(body, media_type="application/json")
        return Response(body, headers={_JSON_LENGTH: str(json_length)}, media_type="application/octet-stream")

    async def _call(self, inputs: Arrays) -> Arrays:
        with self._metrics.call_seconds.time():
            replica, outputs = await self._replicas.run(inputs)
        self._metrics.calls.labels(replica).inc()
        return outputs

    async def _live(self, request: Request) -> Response:
        return _json({"live": True})

    async def _ready(self, request: Request) -> Response:
        # The protocol says "not ready" with a 4xx.
        ready = await self._replicas.running() > 0
        return _json({"ready": ready}, 200 if ready else 400)

    async def _server_metadata(self, request: Request) -> Response:
        return _json({"name": "tensorweld", "version": _core.VERSION, "extensions": ["binary_tensor_data"]})

    async def _model_metadata(self, request: Request) -> Response:
        return _json(self._model.metadata())

    async def _report_metrics(self, request: Request) -> Response:
        self._metrics.replicas.set(await self._replicas.running())
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)
