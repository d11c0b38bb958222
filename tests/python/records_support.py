"""Small datasets in every record format: by the format's own package where that is light, else from its layout."""

import functools
import gzip
import io
import json
import multiprocessing
import random
import struct
import tarfile
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

RECORDIO_MAGIC = struct.pack("<I", 0xCED7230A)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def tfrecord_header(length):
    """A length with its right checksum, whether or not so many bytes follow."""
    stated = struct.pack("<Q", length)
    crc = crc32c(stated)
    return stated + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def helper_process():
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


def call_here(name, *arguments):
    return globals()[name].__wrapped__(*arguments)


def in_helper_process(function):
    """TensorFlow dislikes forks, which other tests make, and is too slow to import for each call."""

    @functools.wraps(function)
    def call(*arguments):
        return helper_process().submit(call_here, function.__name__, *arguments).result()

    return call


def feature(tf, value):
    """None has no kind, and an empty list is of integers."""
    values = value if isinstance(value, list) else [value]
    if value is None:
        return tf.train.Feature()
    if all(isinstance(own, int) for own in values):
        return tf.train.Feature(int64_list={"value": values})
    if isinstance(values[0], float):
        return tf.train.Feature(float_list={"value": values})
    return tf.train.Feature(bytes_list={"value": [own.encode() if isinstance(own, str) else own for own in values]})


@in_helper_process
def write_tfrecord(path, records, compression=""):
    """A record is bytes, or a dict of features. A tuple among those is the steps of a SequenceExample."""
    import tensorflow as tf

    def serialised(row):
        steps = {name: own for name, own in row.items() if isinstance(own, tuple)}
        context = {"feature": {name: feature(tf, own) for name, own in row.items() if name not in steps}}
        lists = {name: {"feature": [feature(tf, step) for step in own]} for name, own in steps.items()}
        if lists:
            return tf.train.SequenceExample(context=context, feature_lists={"feature_list": lists}).SerializeToString()
        return tf.train.Example(features=context).SerializeToString(deterministic=True)

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else serialised(record))


@in_helper_process
def read_tfrecord(paths):
    """A dict for each record, with a list for a feature and a tuple of those for steps."""
    import tensorflow as tf

    def values(feature):
        kind = feature.WhichOneof("kind")
        return kind and list(getattr(feature, kind).value)

    def row(record):
        example = tf.train.SequenceExample.FromString(record)
        steps = {name: tuple(map(values, own.feature)) for name, own in example.feature_lists.feature_list.items()}
        return {name: values(own) for name, own in example.context.feature.items()} | steps

    records = tf.data.TFRecordDataset([str(path) for path in paths], "GZIP" if paths[0].suffix == ".gz" else "")
    return [row(record) for batch in records.batch(1000).as_numpy_iterator() for record in batch]


@in_helper_process
def parse_floats(path, name, shape):
    import tensorflow as tf

    (records,) = tf.data.TFRecordDataset(str(path)).batch(1000)
    return tf.io.parse_example(records, {name: tf.io.FixedLenFeature(shape, tf.float32)})[name].numpy()


def write_webdataset(path, samples):
    import webdataset

    with open(path, "wb") as file, webdataset.TarWriter(file, compress=path.suffix == ".gz", mtime=0) as writer:
        for sample in samples:
            writer.write(sample)


def write_tar(path, members, layout=tarfile.GNU_FORMAT):
    """Pairs of any name and its bytes."""
    with tarfile.open(path, "w", format=layout) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def recordio_record(label, number, data):
    labels = label if isinstance(label, list) else []
    return struct.pack(f"<IfQQ{len(labels)}f", len(labels), 0 if labels else label, number, 0, *labels) + data


def write_recordio(path, records, index=False):
    """A record is cut wherever it holds the magic number at a multiple of four."""
    stored = []
    for record in records:
        cuts = [at for at in range(0, len(record), 4) if record.startswith(RECORDIO_MAGIC, at)]
        pieces = [record[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, len(record)], strict=True)]
        flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
        stored.append(
            b"".join(
                RECORDIO_MAGIC + struct.pack("<I", flag << 29 | len(piece)) + piece + bytes(-len(piece) % 4)
                for flag, piece in zip(flags, pieces, strict=True)
            )
        )
    path.write_bytes(b"".join(stored))
    if index:
        starts = list(accumulate(map(len, stored), initial=0))[:-1]
        path.with_suffix(".idx").write_text("".join(f"{nth}\t{start}\n" for nth, start in enumerate(starts)))


def write_lmdb(folder, entries):
    import lmdb

    with lmdb.open(str(folder), map_size=1 << 32, sync=False) as database, database.begin(write=True) as change:
        for key, value in entries:
            change.put(key, value)


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Protocol Buffers, from pairs of a field's number and an integer or bytes."""
    return b"".join(
        varint(tag << 3) + varint(value)
        if isinstance(value, int)
        else varint(tag << 3 | 2) + varint(len(value)) + value
        for tag, value in fields
    )


def write_mindrecord(path, rows, names):
    """Integers and text go to a page of scalars, and the one column of bytes to a page of blobs."""
    import msgpack

    kinds = {name: {int: "int64", str: "string", bytes: "bytes"}[type(value)] for name, value in rows[0].items()}
    (blob,) = [name for name, kind in kinds.items() if kind == "bytes"]
    scalars = [msgpack.packb({name: value for name, value in row.items() if name != blob}) for row in rows]
    pages = [
        b"".join(struct.pack("<Q", len(own)) + own for own in values)
        for values in ([row[blob] for row in rows], scalars)
    ]
    header = {
        "header_size": 2048,
        "page_size": len(max(pages, key=len)) + 8,
        "page": [
            {"page_id": nth, "page_size": len(page), "page_type": kind, "page_type_id": 0, "end_row_id": end}
            for nth, (page, kind, end) in enumerate(zip(pages, ["BLOB_DATA", "RAW_DATA"], [len(rows), 0], strict=True))
        ],
        "schema": [{"blob_fields": [blob], "schema": {name: {"type": kind} for name, kind in kinds.items()}}],
        "shard_addresses": names,
        "version": "3.0",
    }
    text = json.dumps(header).encode()
    start = (struct.pack("<Q", len(text)) + text).ljust(header["header_size"], b"\0")
    path.write_bytes(start + pages[0].ljust(header["page_size"], b"\0") + pages[1])


def write_mds(folder, shards, compression=None):
    """Each shard is a list of rows of integers, text and bytes."""
    listed = []
    for nth, rows in enumerate(shards):
        names = sorted(rows[0])
        encodings = [{int: "int", str: "str", bytes: "bytes"}[type(rows[0][name])] for name in names]
        stated = {
            "column_encodings": encodings,
            "column_names": names,
            "column_sizes": [8 if encoding == "int" else None for encoding in encodings],
            "compression": compression,
            "format": "mds",
        }
        samples = []
        for row in rows:
            values = [row[name].encode() if isinstance(row[name], str) else row[name] for name in names]
            sizes = [struct.pack("<I", len(value)) for value in values if isinstance(value, bytes)]
            samples.append(b"".join(sizes + [struct.pack("<q", v) if isinstance(v, int) else v for v in values]))
        settings = json.dumps(stated).encode()
        offsets = accumulate(map(len, samples), initial=4 * (len(rows) + 2) + len(settings))
        raw = struct.pack(f"<{len(rows) + 2}I", len(rows), *offsets) + settings + b"".join(samples)
        name = f"shard.{nth:05}.mds"
        stated |= {"samples": len(rows), "raw_data": {"basename": name, "bytes": len(raw)}, "zip_data": None}
        if compression:
            name, raw = f"{name}.{compression}", gzip.compress(raw) if compression == "gz" else zstd(raw)
            stated["zip_data"] = {"basename": name, "bytes": len(raw)}
        (folder / name).write_bytes(raw)
        listed.append(stated)
    (folder / "index.json").write_text(json.dumps({"shards": listed, "version": 2}))


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


# For each format and variant: the columns that hold a row's number, its name and its payload, where it has them.
COLUMNS = {
    "tfrecord": ("label", "name", "image"),
    "tfrecord-gzip": ("label", "name", "image"),
    "webdataset": ("cls", "__key__", "jpg"),
    "webdataset-gzip": ("cls", "__key__", "jpg"),
    "recordio": ("label", None, "image"),
    "recordio-idx": ("label", None, "image"),
    "lmdb": (None, "key", "value"),
    "lmdb-caffe": ("label", "key", "image"),
    "lmdb-caffe2": ("label", "key", "image"),
    "mindrecord": ("label", "name", "image"),
    "mds": ("label", "name", "image"),
    "mds-zstd": ("label", "name", "image"),
}
FORMATS = list(COLUMNS)


def lmdb_value(format, row):
    if format == "lmdb-caffe":
        return message((4, row["image"]), (5, row["label"]), (7, 1))
    if format == "lmdb-caffe2":
        return message((1, message((2, 4), (6, row["image"]))), (1, message((2, 2), (4, varint(row["label"])))))
    return row["value"]


def write_shards(format, folder, rows=60, shards=3, payload_bytes=100, seed=0):
    """Writes `rows` rows in all, in files of unequal length. Returns what to open, and the rows that it must give.

    A payload is random, and within a tenth of `payload_bytes`.
    """
    folder, draws = Path(folder), random.Random(seed)
    folder.mkdir(parents=True, exist_ok=True)
    expected = []
    for nth in range(rows):
        payload = b"\xff\xd8" + draws.randbytes(payload_bytes - 2 - draws.randint(0, payload_bytes // 10))
        row = {name: own for name, own in zip(COLUMNS[format], (nth, f"row{nth:06}", payload), strict=True) if name}
        expected.append({"id": nth, **row} if format.startswith("recordio") else row)
    ends = [0, *(nth * rows // shards + nth % 2 * (rows >= 2 * shards) for nth in range(1, shards)), rows]
    parts = [expected[ends[nth] : ends[nth + 1]] for nth in range(shards)]
    family, _, variant = format.partition("-")
    if family == "mds":
        write_mds(folder, parts, variant or None)
        return folder, expected
    ending = {"webdataset": "tar", "recordio": "rec"}.get(family, family) + (".gz" if variant == "gzip" else "")
    names = [f"part-{nth:05}.{ending}" for nth in range(shards)]
    for name, part in zip(names, parts, strict=True):
        if family == "tfrecord":
            write_tfrecord(folder / name, part, variant.upper())
        elif family == "webdataset":
            write_webdataset(folder / name, part)
        elif family == "recordio":
            records = [recordio_record(row["label"], row["id"], row["image"]) for row in part]
            write_recordio(folder / name, records, index=variant == "idx")
        elif family == "lmdb":
            write_lmdb(folder / name, [(row["key"].encode(), lmdb_value(format, row)) for row in part])
        else:
            write_mindrecord(folder / name, part, names)
    return folder, expected
