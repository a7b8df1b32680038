"""Read back what W&B wrote offline."""

import json
import struct


def wandb_records(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of chunks, each with a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, record = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (room := -position % 32768) < 7:
            position += room
        _, length, kind = struct.unpack_from("<IHB", content, position)
        record += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or the last part of one.
            yield Record.FromString(record)
            record = b""


def wandb_log(run, kind):
    records = (r for path in sorted(run.glob("wandb/*-run-*/*.wandb")) for r in wandb_records(path))
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def wandb_rows(run):
    rows = (values(record.item) for record in wandb_log(run, "history"))
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in rows]
