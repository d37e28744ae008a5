"""Finds the fields of a message that we would otherwise ignore."""

from collections.abc import Collection, Iterator, Mapping

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet


def unsupported_fields(message: Message, refused: Collection[str] = (), skipped: Collection[str] = ()) -> Iterator[str]:
    """Names each field, at any depth, that is `refused` or that our proto lacks, except inside `skipped` ones."""
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        yield f"field {unknown.field_number} of {message.DESCRIPTOR.name}"
    for field, value in message.ListFields():
        if field.name in refused:
            yield field.name
        elif field.message_type is not None and field.name not in skipped:
            items = [value] if isinstance(value, Message) else value.values() if isinstance(value, Mapping) else value
            for item in items:
                if isinstance(item, Message):
                    yield from unsupported_fields(item, refused, skipped)
