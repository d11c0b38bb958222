"""Edits the Thrift structs in a Parquet file, to give it the faults of old writers.

A struct is a dict from each field's number to `[kind, value]`, and a list is `(kind, items)`.
"""

import io
from pathlib import Path

TRUE, FALSE, I32, I64, BINARY, LIST, STRUCT = 1, 2, 5, 6, 8, 9, 12


def read_varint(stream):
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read(stream, kind=STRUCT):
    if kind in (TRUE, FALSE):
        return None
    if kind == BINARY:
        return stream.read(read_varint(stream))
    if kind == LIST:
        count, item = divmod(stream.read(1)[0], 16)
        return item, [read(stream, item) for _ in range(read_varint(stream) if count == 15 else count)]
    if kind != STRUCT:
        return read_varint(stream) // 2
    fields, number = {}, 0
    while head := stream.read(1)[0]:
        number += head >> 4
        fields[number] = [head & 15, read(stream, head & 15)]
    return fields


def encoded(value, kind=STRUCT):
    if kind in (TRUE, FALSE):
        return b""
    if kind == BINARY:
        return varint(len(value)) + value
    if kind == LIST:
        item, items = value
        head = bytes([len(items) << 4 | item]) if len(items) < 15 else bytes([0xF0 | item]) + varint(len(items))
        return head + b"".join(encoded(each, item) for each in items)
    if kind != STRUCT:
        return varint(2 * value)
    out, last = b"", 0
    for number, (own, each) in sorted(value.items()):
        out, last = out + bytes([(number - last) << 4 | own]) + encoded(each, own), number
    return out + b"\0"


def split(path):
    """What comes before the footer, and the footer."""
    content = Path(path).read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return content[:start], read(io.BytesIO(content[start:]))


def join(path, body, footer):
    footer = encoded(footer)
    Path(path).write_bytes(body + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def column_chunks(footer):
    """The metadata of each column of each row group."""
    return [chunk[3][1] for group in footer[4][1][1] for chunk in group[1][1][1]]
