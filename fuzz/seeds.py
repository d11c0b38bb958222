"""Writes the first inputs of each parser: python fuzz/seeds.py FOLDER, where the tests' packages are installed.

Small files of $ARROWFEED_TEST_DATA are added, if it is set.
"""

import gzip
import hashlib
import json
import os
import random
import struct
import sys
import tarfile
import tempfile
from pathlib import Path

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

TESTS = Path(__file__).resolve().parents[1] / "tests/python"
sys.path.append(str(TESTS))

import records_support as records  # noqa: E402
from audio_support import encoded, sound  # noqa: E402
from formats.test_mutations import CSV, ROWS, bmp_of_runs, saved, written  # noqa: E402
from support import write_ipc  # noqa: E402
from video_support import filmed  # noqa: E402

BORDER = b"\n--next file--\n"
MOST_PUBLIC_BYTES, MOST_PUBLIC_FILES = 6000, 120
PUBLIC = {
    "arrow": ["arrow/**/*"],
    "parquet": ["parquet/**/*.parquet"],
    "csv": ["tables/**/*.csv"],
    "json": ["tables/**/*.json*"],
    "numpy": ["records/numpy/**/*.np?"],
    "tfrecord": ["records/tfrecord/**/*.tfrecord"],
    "jpeg": ["images/**/*.jp*g"],
    "image": [f"images/**/*.{end}" for end in ("png", "gif", "bmp", "tif*", "webp", "p?m")],
    "audio": ["audio/**/*"],
}


def table():
    rows = range(20)
    words = [None if row % 7 == 0 else f"a word of some length {row % 3}" for row in rows]
    nested = [{"a": list(range(row % 3)), "b": row % 2 == 0} for row in rows]
    pairs = pa.array([[row, 0.5] for row in rows], pa.list_(pa.float32(), 2))
    return pa.table({"id": rows, "word": words, "nested": nested, "pair": pairs})


def arrow(folder):
    whole = table()
    views = pa.table({"word": whole["word"].cast(pa.string_view())})
    coded = pa.table({"word": whole["word"].dictionary_encode()})
    for own in whole, views, coded, *(whole.select([nth]) for nth in range(4)):
        for options in {}, {"stream": True}, {"compression": "zstd"}:
            yield write_ipc(folder / "a", own, rows=12, **options).read_bytes()


def as_parquet(table, **options):
    return written(lambda file: pq.write_table(table, file, store_schema=False, write_batch_size=8, **options))


def parquet(folder):
    pages = {"data_page_size": 1, "write_statistics": False}
    layouts = [{}, pages | {"compression": "none"}, pages | {"write_page_index": True, "row_group_size": 12}]
    layouts += [pages | {"data_page_version": "2.0", "use_dictionary": False}]
    for nth in range(4):
        yield from (as_parquet(table().select([nth]), **options) for options in layouts)


def snappy(folder):
    """Pages this large are read by blocks."""
    texts = pa.table({"text": [None if row % 9 == 0 else f"row {row % 5} " * 200 for row in range(200)]})
    for version in "1.0", "2.0":
        yield as_parquet(texts, use_dictionary=False, write_statistics=False, data_page_version=version)


def csv(folder):
    yield from (CSV.encode(), CSV.encode("utf-16"), gzip.compress(CSV.encode()))
    yield CSV.replace(",", "\t").replace("\n", "\r\n").encode()
    yield "sep=;\nname;price;day\nZoë;1.234,5;31.01.2024\nÅsa;7,25;01.02.2024 08:30\n".encode("cp1252")
    yield b"a,b,c,d\ntrue,1/2/2024 8:05 PM,12:30:01,9223372036854775807\nNA,12/31/1999,23:59,-007\n"


def json_files(folder):
    yield "".join(json.dumps(row) + "\n" for row in ROWS).encode()
    yield json.dumps(ROWS, indent=1, ensure_ascii=False).encode()
    yield json.dumps({"version": [1], "data": ROWS}).encode()


def text(folder):
    yield from (CSV.encode(encoding, "ignore") for encoding in ("utf-8-sig", "utf-16", "utf-32", "shift_jis"))
    yield from (gzip.compress(CSV.encode()), records.zstd(CSV.encode()))


def megatron(folder):
    for code, width in (8, 2), (4, 4), (5, 8):
        index = struct.pack("<QBQQ3i6q", 1, code, 3, 3, 2, 1, 3, 0, 2 * width, 3 * width, 0, 2, 3)
        yield b"MMIDIDX\0\0" + index + BORDER + np.arange(6, dtype=f"<u{width}").tobytes()


def idx(folder):
    images = struct.pack(">4I", 0x803, 3, 2, 4) + bytes(range(24))
    yield from (images + BORDER + struct.pack(">2I", 0x801, 3) + bytes(range(3)), gzip.compress(images))


def coco(folder):
    runs = [{"size": [19, 21], "counts": counts} for counts in ([30, 9, 360], "n09X;")]
    for shape in [[1, 2, 15.5, 3, 9, 17]], *runs:
        content = {
            "images": [{"id": 1, "file_name": "a.png", "width": 21, "height": 19}],
            "annotations": [{"image_id": 1, "category_id": 2, "bbox": [0, 1, 9, 9], "segmentation": shape}],
            "categories": [{"id": 2, "name": "cat"}],
        }
        yield json.dumps(content, separators=",:").encode() + BORDER + saved("1", "PNG")


def numpy(folder):
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    rows = np.array([(1, 2.5, b"ab")] * 3, [("a", "<i4"), ("b", ">f8"), ("c", "S2")])
    for array in values, np.asfortranarray(values.astype(">f4")), values > 3, rows, ["é", "ab"]:
        yield written(np.save, array)
    yield from (written(save, x=values, y=values[:, 0, 0]) for save in (np.savez, np.savez_compressed))


def tfrecord(folder):
    """The fuzzer fills in the checksums."""
    message = records.message
    features = [message((1, message((1, b"text")))), message((2, message((1, bytes(8)))))]
    features += [message((3, message((1, b"\1\x81\1"))))]
    context = message(*((1, message((1, b"f%d" % nth), (2, own))) for nth, own in enumerate(features)))
    steps = message((1, message((1, b"steps"), (2, message((1, features[2]), (1, features[2]))))))
    for record in message((1, context)), message((1, context), (2, steps)), b"\xffraw":
        yield (records.tfrecord_header(len(record)) + record + bytes(4)) * 2


def webdataset(folder):
    ends = {"cls": b"1", "txt": b"words", "json": b'{"a": [1]}', "npy": written(np.save, np.arange(3))}
    for end, content in ends.items():
        for layout, key in (tarfile.GNU_FORMAT, "k" * 101), (tarfile.PAX_FORMAT, "é"), (tarfile.USTAR_FORMAT, "a/b"):
            archive = records.write_tar(folder / "a", [(f"{name}.{end}", content) for name in (key, "c")], layout)
            content_end = -(-len(archive.read_bytes().rstrip(b"\0")) // 512) * 512
            yield archive.read_bytes()[: content_end + 1024]


def recordio(folder):
    for label in 1.0, [1.0, 2.0]:
        rows = [records.recordio_record(label, nth, b"\xff\xd8ab" + records.RECORDIO_MAGIC * nth) for nth in range(3)]
        records.write_recordio(folder / "a.rec", rows, index=True)
        yield (folder / "a.rec").read_bytes()
        yield (folder / "a.rec").read_bytes() + BORDER + (folder / "a.idx").read_bytes()


def lmdb(folder):
    planar = records.message((1, 3), (2, 2), (3, 2), (4, bytes(12)), (5, 1))
    kinds = [records.lmdb_value(kind, {"image": b"\xff\xd8ab", "label": 3}) for kind in ("lmdb-caffe", "lmdb-caffe2")]
    for nth, (value, count) in enumerate([*((own, 3) for own in [planar, *kinds]), (b"v" * 900, 6), (b"w" * 3000, 1)]):
        records.write_lmdb(folder / str(nth), [(b"key%d" % row, value) for row in range(count)])
        yield (folder / f"{nth}/data.mdb").read_bytes()


def fixture(name, folder):
    with tarfile.open(TESTS / f"fixtures/records/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def mindrecord(folder):
    rows = [{"label": row, "name": "n" * row, "image": bytes(row + 1)} for row in range(3)]
    records.write_mindrecord(folder / "a", rows, ["a.mindrecord"])
    yield (folder / "a").read_bytes()
    fixture("mindrecord", folder)
    yield from (path.read_bytes() for path in folder.glob("*/set.mindrecord") if path.stat().st_size < 150_000)


def mds(folder):
    fixture("mds", folder)
    for compression in None, "zstd":
        (own := folder / f"small-{compression}").mkdir()
        records.write_mds(own, [[{"a": row, "b": "text", "c": bytes(row)} for row in range(3)]], compression)
    for path in folder.glob("*/index.json"):
        index = json.loads(path.read_text())
        del index["shards"][1:]
        stored = index["shards"][0]["zip_data"] or index["shards"][0]["raw_data"]
        shard = path.with_name(stored["basename"]).read_bytes()
        index["shards"][0]["raw_data"]["basename"], stored["basename"] = "absent", "shard.00000.mds"
        yield json.dumps(index, separators=",:", ensure_ascii=False).encode() + BORDER + shard


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return exif


def jpeg(folder):
    for subsampling in range(3):
        yield saved("RGB", "JPEG", optimize=True, subsampling=subsampling, exif=turned())
        yield saved("RGB", "JPEG", subsampling=subsampling, restart_marker_blocks=1, quality=100)
    yield from (saved("L", "JPEG", optimize=True), saved("CMYK", "JPEG", progressive=True))
    yield written(Image.radial_gradient("L").resize((150, 70)).convert("RGB").save, "JPEG", optimize=True)


def image(folder):
    kinds = {"PNG": "1 P LA RGB I;16", "BMP": "1 P RGBA", "GIF": "P", "PPM": "1 L RGB", "WEBP": "RGB RGBA"}
    yield from (saved(mode, kind, exif=turned()) for kind, modes in kinds.items() for mode in modes.split())
    for mode, compression in ("RGB", "tiff_lzw"), ("1", "packbits"), ("P", "raw"), ("CMYK", "tiff_adobe_deflate"):
        yield saved(mode, "TIFF", compression=compression, tiffinfo={278: 8})
    yield from (bmp_of_runs(), b"P3\n# a comment\n2 1\n1000\n0 1 2 998 999 1000\n", saved("L", "JPEG2000"))


def audio(folder):
    kinds = ["WAV PCM_24", "WAVEX FLOAT", "RF64 PCM_16", "WAV ULAW", "WAV IMA_ADPCM", "WAV MS_ADPCM", "AIFF PCM_16"]
    kinds += ["FLAC PCM_16", "OGG OPUS", "OGG VORBIS", "MP3 MPEG_LAYER_III"]
    files = [encoded(sound(300, 2), *kind.split()) for kind in kinds]
    return [*files, b"ID3\4\0\0\0\0\0\x10" + bytes(16) + files[-1] + b"TAG" + bytes(125)]


def video(folder):
    return [filmed(kind, codec="mpeg4", count=6, height=16, width=16) for kind in ("mp4", "matroska", "avi", "mpegts")]


def state(folder):
    own = af.from_dict({"id": [1, 2]}).shuffle(1).batch(1).loader().state_dict()
    changes = [own, {"epoch": 1, "position": 4}, {"epoch": 2**64 - 1, "position": 9}]
    return [json.dumps(fields).encode() for fields in changes + [{name: value} for name, value in own.items()]]


EXPRESSIONS = [
    "random_uniform(0, id) + random_normal(std => 1, mean => 0.5)",
    "case when random_coin(0.5) then remove_stop_words(normalize(text, 'NFKC')) end",
    "image_center_crop(image_resize(image_decode(file, mode => 'L', max_pixels => 999999), 256), [22, 24])",
    "image_normalize(image_random_resized_crop(image_decode(file), 64, scale => [0.2, 1]), [0.5], [0.5])",
    "mixup(image_center_crop(image_decode(file), 4), id, 10, alpha => 0.2)",
    "one_hot(id, 10, smoothing => 0.1)",
    "audio_decibels(audio_mel(audio_from_array(sound, rate => 8000), 8, n_fft => 64, hop_length => 16))",
    "audio_gain(audio_random_crop(audio_from_array(sound, rate => 8000), 99), random_uniform(-3, 3), p => 0.5)",
    "audio_info(file)['duration'] < 30 and video_info(file) is null",
    "video_resize(video_decode(file, 4, stride => 2), [8, 8])",
    "volume_normalize(volume_pad(volume_center_crop(volume_from_array(sound), [9]), 2))",
]


def sql(folder):
    yield from (own.encode() for own in EXPRESSIONS)
    yield from (f"select {own} as a /* é */ from t where id > 1".encode() for own in EXPRESSIONS[1:])


def plan(folder):
    rows = af.from_dict({"id": [1, 2, 3], "text": ["a", "b", "a"], "sound": [[0.5] * 40] * 3, "file": [b""] * 3})
    few = af.from_dict({"id": [1, 2, 3], "ids": [[1, 2], [], [3]]})
    plans = [rows.map(result=own) for own in EXPRESSIONS if "mixup" not in own]
    plans += [few.filter("id between 1 and 2 or cast(id as text) like 'a%'").shuffle(1).repeat(2).batch(2)]
    plans += [af.mix([few, few.limit(2)], [2, 1]).skip(1).shard(index=0, count=2), few.sort("id").explode("ids")]
    plans += [few.select("ids").pack(2), few.split([0.5, 0.5])[0].sample(1), af.sql("select id from t", t=few)]
    for dataset in plans:
        dataset.save_plan(folder / "a.json")
        yield (folder / "a.json").read_bytes()


MAKERS = [arrow, parquet, snappy, csv, text, megatron, idx, coco, numpy, tfrecord, webdataset, recordio, lmdb]
MAKERS += [mindrecord, mds, jpeg, image, audio, video, state, sql, plan]
SEEDS = {maker.__name__: maker for maker in MAKERS} | {
    "json": json_files,
    "volume": numpy,
    "raw": lambda folder: [bytes(range(48))],
    "glob": lambda folder: [b"a-{08..09}.txt", b"{a,b}-*.txt", b"[ab]-?{0,9}.t*", b"**"],
}
# The first bytes that choose an option which the generated inputs need.
WAYS = {"snappy": [17, 21], "json": [0, 13, 32], "sql": [0, 1, 2], "glob": [0], "plan": [0], "jpeg": range(8)}
WAYS |= {"volume": range(3)}


def public(parser, draws):
    folder = os.environ.get("ARROWFEED_TEST_DATA")
    paths = [path for pattern in PUBLIC.get(parser, []) if folder for path in sorted(Path(folder).glob(pattern))]
    paths = [path for path in paths if path.is_file() and path.stat().st_size <= MOST_PUBLIC_BYTES]
    # This one rightly holds gigabytes.
    paths = [path for path in paths if path.name != "large_string_map.brotli.parquet"]
    return [path.read_bytes() for path in draws.sample(paths, min(len(paths), MOST_PUBLIC_FILES))]


def main(root):
    for parser, make in SEEDS.items():
        draws = random.Random(parser)
        with tempfile.TemporaryDirectory() as folder:
            inputs = [(way, own) for own in make(Path(folder)) for way in WAYS.get(parser, [0, 7, 29])]
        inputs += [(draws.randrange(32), own) for own in public(parser, draws)]
        (root / parser).mkdir(parents=True, exist_ok=True)
        for way, content in inputs:
            content = bytes([way]) + content
            (root / parser / hashlib.sha1(content).hexdigest()).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
