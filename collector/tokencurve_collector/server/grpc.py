"""OTLP over gRPC, for exporters that speak nothing else."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from tokencurve_collector.ingest.queue import BusyError, IngestQueue
from tokencurve_collector.server.access import BearerToken
from tokencurve_collector.server.network import address, listen
from tokencurve_collector.sources.otlp.decoding import MAX_BODY_BYTES, Export, UndecodableError

_PACKAGE = "opentelemetry.proto.collector"
_WORKERS = 16  # each only waits for a commit


def start_server(ingest: IngestQueue, token: str | None, host: str, port: int) -> grpc.Server:
    def admit(context: grpc.ServicerContext) -> None:
        given = dict(context.invocation_metadata()).get("authorization", "")
        if token and not BearerToken(token).accepts(str(given)):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "The ingest token is missing or wrong.")

    def discard(_: bytes, context: grpc.ServicerContext) -> bytes:
        admit(context)
        return b""

    def store(body: bytes, context: grpc.ServicerContext, *, is_logs: bool = False) -> bytes:
        admit(context)
        try:
            return ingest.submit(Export(body, is_logs=is_logs)).result().SerializeToString()
        except UndecodableError as refusal:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))
        except BusyError as refusal:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(refusal))

    listen(host, port, "--grpc-port").close()  # gRPC's own complaint is a page of C++
    services: dict[str, Callable[[bytes, grpc.ServicerContext], bytes]] = {
        "trace.v1.TraceService": store,
        "logs.v1.LogsService": partial(store, is_logs=True),
        "metrics.v1.MetricsService": discard,
    }
    handlers = [
        grpc.method_handlers_generic_handler(
            f"{_PACKAGE}.{service}", {"Export": grpc.unary_unary_rpc_method_handler(export)}
        )
        for service, export in services.items()
    ]
    server = grpc.server(
        ThreadPoolExecutor(_WORKERS),
        handlers=handlers,
        options=[("grpc.max_receive_message_length", MAX_BODY_BYTES), ("grpc.so_reuseport", 0)],
    )
    server.add_insecure_port(address(host, port))
    server.start()
    return server
