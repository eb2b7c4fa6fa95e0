"""OTLP in protobuf, read through a variant of its schema that has the same bytes on the wire."""

from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from tokencurve_collector.sources.otlp.spans import Encoding, Scalar

_SCALARS = frozenset({"int_value", "double_value", "bool_value"})


def _schema() -> DescriptorPool:
    """A scope's spans stay as bytes, and a span's attributes are a map, which is faster to read."""
    file = FileDescriptorProto.FromString(trace_pb2.DESCRIPTOR.serialized_pb)
    messages = {message.name: message for message in file.message_type}
    fields = {(name, field.name): field for name in messages for field in messages[name].field}

    fields["ScopeSpans", "spans"].type = Field.TYPE_BYTES
    fields["ScopeSpans", "spans"].ClearField("type_name")

    entry = messages["Span"].nested_type.add(name="AttributesEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=Field.TYPE_STRING)
    any_value = f".{common_pb2.AnyValue.DESCRIPTOR.full_name}"
    entry.field.add(name="value", number=2, type=Field.TYPE_MESSAGE, type_name=any_value)
    fields["Span", "attributes"].type_name = f".{file.package}.Span.{entry.name}"

    pool = DescriptorPool()
    for module in (common_pb2, resource_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _schema()


def _parser(message: str) -> Callable[[bytes], Any]:
    descriptor = _POOL.FindMessageTypeByName(f"{trace_pb2.DESCRIPTOR.package}.{message}")
    from_string = GetMessageClass(descriptor).FromString

    def parse(encoded: bytes) -> Any:
        try:
            return from_string(encoded)
        except DecodeError:
            raise ValueError from None

    return parse


def _scalar(value: Any) -> Scalar:
    scalar: Scalar = value.string_value or value.int_value or value.bytes_value or None
    if scalar is None and (kind := value.WhichOneof("value")) in _SCALARS:
        scalar = getattr(value, kind)
    return scalar


_parse_export = _parser("TracesData")


def _resources(body: bytes) -> Any:
    """Logs have the same field numbers as traces, down to their records."""
    return _parse_export(body).resource_spans


PROTOBUF = Encoding("protobuf", _resources, _resources, _parser("Span"), _scalar)
