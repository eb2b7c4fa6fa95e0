"""Ingest of traffic in other shapes, each at two sizes, to show how its cost grows."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks import harness
from benchmarks.harness import command, post, seconds_for, show
from benchmarks.traffic import batches, spans
from tests.support.servers import free_port


def shuffled(count):
    late = list(spans(count, days=2))
    random.Random(1).shuffle(late)
    return late


def jittered(count):
    """One session, whose calls overtake one another by up to fifty places."""
    rng = random.Random(1)
    places = sorted(
        (n + rng.uniform(0, 50), each) for n, each in enumerate(spans(count, turns=count))
    )
    return [each for _, each in places]


def as_json(instance, count):
    bodies = [json.dumps(MessageToDict(TracesData.FromString(b))) for b in batches(spans(count))]
    return post(instance, bodies, content_type="application/json")


def over_grpc(instance, count):
    bodies = list(batches(spans(count)))
    with grpc.insecure_channel(f"127.0.0.1:{instance.env['TOKENCURVE_GRPC_PORT']}") as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        with ThreadPoolExecutor(4) as pool:
            return seconds_for(lambda: list(pool.map(export, bodies)))


def posted(make, size=512, scope="tokencurve", connections=4):
    return lambda instance, count: post(
        instance, list(batches(make(count), size, scope)), connections
    )


SHAPES = {
    "tagged": (200_000, posted(spans)),
    "untagged": (200_000, posted(lambda n: spans(n, tagged=False))),
    "untagged one-offs": (200_000, posted(lambda n: spans(n, tagged=False, turns=1))),
    "another tool's spans": (200_000, posted(lambda n: spans(n, plain=True), scope="other")),
    "one span a request, 200 connections": (50_000, posted(spans, 1, connections=200)),
    "one session, slightly out of order": (50_000, posted(jittered)),
    "one-call sessions, each with its own tag": (
        10**6,
        posted(lambda n: spans(n, turns=1, users=n)),
    ),
    "a day late, in random order": (200_000, posted(shuffled)),
    "JSON": (100_000, as_json),
    "gRPC": (200_000, over_grpc),
}


def main(postgres, names):
    for name, (count, send) in SHAPES.items():
        if names and not any(each in name for each in names):
            continue
        rates = []
        for size in (count // 10, count):
            with harness.product(postgres) as instance:
                instance.env["TOKENCURVE_GRPC_PORT"] = str(free_port())
                instance.start("collect")
                rates.append(f"{size / send(instance, size):,.0f}/s at {size:,}")
                assert instance.report("summary")["calls"] == size
                views = (["sessions"], ["strategies"], ["strategies", "--by", "user"], ["cache"])
                slowest = max(command(instance, "report", *view) for view in views)
                disk = "" if postgres else f"; {harness.disk_bytes(instance) / size:.0f} B a call"
        show(name, f"{', '.join(rates)}; slowest report {slowest:.2f} s{disk}")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("names", nargs="*", help="only the shapes whose names hold one of these")
    main(**vars(parser.parse_args()))
