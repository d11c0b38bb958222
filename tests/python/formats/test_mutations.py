"""Whatever the damage, a parser gives a result or an error of ours: no crash, panic, hang or huge allocation.

Record formats, Megatron indices and the plainest Arrow and Parquet files have sweeps of their own.
"""

import copy
import gzip
import io
import json
import random
import re
import struct
from pathlib import Path

import arrowfeed as af
import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import epoch_ids, linux_only, numbers, run, write_ipc

pytestmark = linux_only

# Stacks, arenas and the symbols for a backtrace all count against the sweep's limit on memory.
FRUGAL = {
    "ARROWFEED_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "RUST_BACKTRACE": "0",
}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Takes a function of a path and a generator that gives a table, and the content of each sample by its name."""
    monkeypatch.chdir(Path(__file__).parents[1])

    def sweep(read, samples):
        (tmp_path / ".job").write_bytes(cloudpickle.dumps((read, samples)))
        script = "import sys, mutation_support; mutation_support.sweep(sys.argv[1])"
        errors = run(script, tmp_path / ".job", **FRUGAL).stderr
        # Decoders of other crates do panic, which is caught. Our own code must not.
        panic = re.search(r"panicked at (?!\S*/registry/)", errors)
        assert not panic, errors[max(panic.start() - 200, 0) : panic.end() + 300]

    return sweep


def opening(**options):
    def read(path, draws):
        rows = af.open(path, mmap=draws.random() < 0.5, **options)
        return (rows.shuffle(0) if draws.random() < 0.5 else rows).to_arrow()

    return read


def mapping(*expressions):
    def read(path, draws):
        return af.from_dict({"file": [path.read_bytes()]}).map(result=draws.choice(expressions)).to_arrow()

    return read


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


CSV = 'id,text,price,day,at\n1,"a ""b""\nc",1.5,2024-01-31,2024-01-31T08:00:00.5+01:00\n2,é中𝄞,-2e3,2024-02-29,\n'
ROWS = [{"id": 1, "text": 'a "b"\n𝄞', "deep": [{"x": -1.5e3, "y": None}], "ok": True}, {"id": 2**40, "deep": []}]


def test_text_files(sweep):
    lines = "".join(json.dumps(row) + "\n" for row in ROWS).encode()
    samples = {
        "a.csv": CSV.encode(),
        "a.tsv": CSV.replace(",", "\t").replace("\n", "\r\n").encode(),
        "wide.csv": CSV.encode("utf-16"),
        "a.csv.gz": gzip.compress(CSV.encode(), mtime=0),
        "a.jsonl": lines,
        "a.jsonl.zst": pa.compress(lines, "zstd", asbytes=True),
        "array.json": json.dumps(ROWS, indent=1, ensure_ascii=False).encode(),
        "a.txt": CSV.encode("utf-8-sig"),
    }
    sweep(opening(), samples)
    european = "sep=;\nname;price;day\nZoë;1.234,5;31.01.2024\nÅsa;7,25;01.02.2024 08:30\n"
    sweep(opening(encoding="cp1252"), {"european.csv": european.encode("cp1252")})
    sweep(opening(field="data"), {"field.json": json.dumps({"version": [1], "data": ROWS}).encode()})


def test_numpy_files(sweep):
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    samples = {
        "c.npy": written(np.save, values),
        "fortran.npy": written(np.save, np.asfortranarray(values.astype(">f4"))),
        "stored.npz": written(np.savez, x=values),
        "deflated.npz": written(np.savez_compressed, x=values),
    }
    sweep(mapping(af.volume.decode("file")), samples)
    records = np.array([(1, 2.5, b"ab")] * 3, [("a", "<i4"), ("b", ">f8"), ("c", "S2")])
    sweep(opening(), samples | {"records.npy": written(np.save, records), "text.npy": written(np.save, ["é", "ab"])})


def saved(mode, format, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (19, 21, 3), np.uint8) // 64 * 64
    return written(Image.fromarray(pixels).convert(mode).save, format, **options)


def test_idx_files(sweep, tmp_path):
    images = struct.pack(">4I", 0x803, 3, 2, 4) + bytes(range(24))
    labels = struct.pack(">2I", 0x801, 3) + bytes(range(3))
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(labels)

    def read(path, draws):
        return af.open(path.with_name("a-images-idx3-ubyte")).to_arrow()

    sweep(read, {"a-images-idx3-ubyte": images, "a-labels-idx1-ubyte": labels})


def test_coco_annotations(sweep, tmp_path):
    shapes = [[[1, 2, 15.5, 3, 9, 17]], {"size": [19, 21], "counts": [30, 9, 360]}]
    shapes += [{"size": [19, 21], "counts": "n09X;"}]
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 21, "height": 19}],
        "annotations": [
            {"id": 7, "image_id": 1, "category_id": 2, "bbox": [0, 1, 9, 9], "segmentation": shape} for shape in shapes
        ],
        "categories": [{"id": 2, "name": "cat"}],
    }
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a.png").write_bytes(saved("RGB", "PNG"))

    def read(path, draws):
        masks = af.image.decode("image", boxes="boxes", masks="segmentation")
        return af.open(path, format="coco").map(image=masks).to_arrow()

    sweep(read, {"instances.json": json.dumps(content, separators=",:").encode()})


def bmp_of_runs():
    """A run, literal pixels, the end of a line, a jump, another run and the end. Pillow writes no such file."""
    pixels = bytes([2, 1, 0, 3, 0, 1, 0, 0, 0, 0, 0, 2, 1, 1, 4, 1, 0, 1])
    info = struct.pack("<IiiHHIIiiII", 40, 5, 3, 1, 8, 1, len(pixels), 0, 0, 2, 0) + bytes(range(8))
    return struct.pack("<2sIII", b"BM", 14 + len(info) + len(pixels), 0, 14 + len(info)) + info + pixels


def test_images(sweep):
    exif = Image.Exif()
    exif[274] = 6
    samples = {
        "a.jpg": saved("RGB", "JPEG", optimize=True, exif=exif),
        "restarts.jpg": saved("L", "JPEG", optimize=True, restart_marker_blocks=2),
        "progressive.jpg": saved("CMYK", "JPEG", progressive=True),
        "a.png": saved("P", "PNG", transparency=3, exif=exif),
        "a.webp": saved("RGBA", "WEBP", exif=exif),
        "a.tiff": saved("RGB", "TIFF", compression="tiff_lzw", tiffinfo={317: 2, 278: 8}),
        "packbits.tiff": saved("1", "TIFF", compression="packbits"),
        "a.bmp": saved("P", "BMP"),
        "alpha.bmp": saved("RGBA", "BMP"),
        "runs.bmp": bmp_of_runs(),
        "a.gif": saved("P", "GIF", interlace=True),
        "a.pgm": saved("L", "PPM"),
        "text.ppm": b"P3\n# a comment\n2 1\n1000\n0 1 2 998 999 1000\n",
        "a.jp2": saved("L", "JPEG2000"),
    }
    decoded = af.image.decode("file", exif=True, max_pixels=1_000_000)
    sweep(mapping(decoded, decoded.center_crop(1), af.image.info("file")), samples)


def test_sounds(sweep):
    from audio_support import encoded, sound

    kinds = ["WAV PCM_24", "WAVEX FLOAT", "RF64 PCM_16", "WAV ULAW", "WAV IMA_ADPCM", "WAV MS_ADPCM", "AIFF PCM_16"]
    kinds += ["FLAC PCM_16", "OGG OPUS", "MP3 MPEG_LAYER_III"]
    samples = {kind: encoded(sound(300, 2), *kind.split()) for kind in kinds}
    samples["tagged"] = b"ID3\4\0\0\0\0\0\x10" + bytes(16) + samples[kinds[-1]] + b"TAG" + bytes(125)
    sweep(mapping(af.audio.decode("file"), af.audio.decode("file", mono=False), af.audio.info("file")), samples)


def test_videos(sweep):
    from video_support import filmed

    samples = {format: filmed(format, codec="libx264", count=10) for format in ("mp4", "matroska", "avi", "mpegts")}
    sweep(mapping(af.video.decode("file", frames=2), af.video.info("file")), samples)


def test_arrow_and_parquet_of_other_layouts(sweep, tmp_path):
    words = [None if row % 7 == 0 else f"a word of some length {row % 3}" for row in range(40)]
    nested = [{"a": list(range(row % 3)), "b": row % 2 == 0} for row in range(40)]
    table = pa.table({"id": range(40), "word": words, "nested": nested})
    coded = table.set_column(1, "word", table["word"].dictionary_encode())
    deltas = {"use_dictionary": False, "column_encoding": {"id": "DELTA_BINARY_PACKED", "word": "DELTA_BYTE_ARRAY"}}

    def ipc(table, **options):
        return write_ipc(tmp_path / ".sample", table, rows=25, **options).read_bytes()

    def parquet(**options):
        return written(lambda file: pq.write_table(table, file, store_schema=False, write_batch_size=16, **options))

    samples = {
        "dictionary.arrow": ipc(coded, compression="zstd"),
        "dictionary.arrows": ipc(coded, stream=True),
        "views.arrow": ipc(pa.table({"word": pa.array(words, pa.string_view())})),
        "pages.parquet": parquet(data_page_size=1, data_page_version="2.0", use_dictionary=False),
        "deltas.parquet": parquet(compression="zstd", **deltas),
        "index.parquet": parquet(data_page_size=1, write_page_index=True),
    }
    sweep(opening(), samples)


def test_snappy_pages_that_are_read_by_blocks(sweep, monkeypatch):
    """The planner chooses this way when the cache holds the index but not the rows, and it may not look ahead."""
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "200kB")
    table = pa.table({"text": [None if row % 9 == 0 else f"row {row} " * 100 for row in range(700)]})

    def read(path, draws):
        rows = af.open(path).shuffle(0)
        return pa.Table.from_batches([next(iter(rows.batch(8).loader("arrow", prefetch="1B")))])

    sweep(read, {"a.parquet": written(lambda file: pq.write_table(table, file, use_dictionary=False))})


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def test_a_state_with_any_value_anywhere_is_refused_or_gives_the_end_of_an_epoch():
    batches = af.mix([numbers(20).shuffle(1), numbers(9)], [2, 1]).filter("id != 3").batch(4)
    good, draws, outcomes = batches.loader().state_dict(), random.Random(0), set()
    values = [0, 1, 5, -1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 1, 2**64, 0.5, float("nan"), None, True, "", [], {}]
    for *parents, last in list(places(good))[1:]:
        for value in values if not parents else draws.sample(values, 5):
            state = inner = copy.deepcopy(good)
            for key in parents:
                inner = inner[key]
            inner[last] = value
            loader = batches.loader()
            try:
                loader.load_state_dict(state)
                rest = epoch_ids(loader)
            except af.InvalidError:
                outcomes.add("refused")
                continue
            outcomes.add("loaded")
            whole = batches.loader()
            whole.load_state_dict(good | {"epoch": state["epoch"]})
            assert rest == epoch_ids(whole)[state["position"] :], state
            json.dumps(loader.state_dict())
    assert outcomes == {"refused", "loaded"}
