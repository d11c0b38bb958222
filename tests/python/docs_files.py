"""The small files that the samples of the manual name. Each is made only for a page that names it."""

import io
import json
import re
import struct
import tarfile
import wave

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MAKERS = {}
WORDS = ["harbour", "the", "ferry", "leaves", "at", "noon", "and", "gulls", "follow", "a", "grey", "boat"]


def makes(*names):
    """A folder's name ends in a slash."""
    return lambda maker: MAKERS.update(dict.fromkeys(names, maker)) or maker


def furnish(folder, code):
    for name, maker in MAKERS.items():
        if re.search(rf"(?<![\w.-]){re.escape(name)}", code):
            if name.endswith("/"):
                (folder / name).mkdir()
            maker(folder / name)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def sentence(seed, words):
    return " ".join(np.random.default_rng(seed).choice(WORDS, words))


def documents(first=0, count=60):
    ids = range(first, first + count)
    texts = [sentence(nth, 10 + nth * 37 % 400) for nth in ids]
    return pa.table({"id": ids, "text": texts, "lang": [("en", "en", "de")[nth % 3] for nth in ids]})


def json_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def jpegs(count, height=48, width=64):
    pixels = np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)
    files = af.from_dict({"image": pixels}).map(image=af.image.from_array("image").encode_jpeg())
    return files["image"].to_pylist()


def token_lists():
    rng = np.random.default_rng(0)
    return [rng.integers(0, 50_000, length, np.int32) for length in rng.integers(1, 1000, 100)]


@makes("corpus/")
def corpus(folder):
    for part in range(2):
        pq.write_table(documents(60 * part), folder / f"part-{part}.parquet")


@makes("news/")
def partitions(folder):
    table = documents().append_column("year", pa.array([2022, 2024] * 30))
    pq.write_to_dataset(table, folder, partition_cols=["year", "lang"])


@makes("crawl/")
def crawl(folder):
    lines = json_lines(documents().to_pylist()).encode()
    for ending, codec in (("gz", "gzip"), ("zst", "zstd")):
        save(folder / f"part-0.jsonl.{ending}", pa.compress(lines, codec, asbytes=True))


@makes("web/", "code/", "tokens/")
def tokens(folder):
    lists = token_lists()
    pq.write_table(pa.table({"input_ids": lists, "token_count": list(map(len, lists))}), folder / "part-0.parquet")


@makes("web_text_document")
def megatron(prefix):
    lists = token_lists()
    lengths = np.array(list(map(len, lists)), "<i4")
    offsets, firsts = (2 * (lengths.cumsum() - lengths)).astype("<i8"), np.arange(len(lists) + 1, dtype="<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(firsts))
    save(prefix.with_suffix(".idx"), header + lengths.tobytes() + offsets.tobytes() + firsts.tobytes())
    np.concatenate(lists).astype("<u2").tofile(prefix.with_suffix(".bin"))


@makes("books/")
def raw_tokens(folder):
    np.concatenate(token_lists()).astype("<u2").tofile(folder / "train.bin")


@makes("reviews.csv")
def reviews(path):
    save(path, "text,stars\n" + "".join(f"{sentence(nth, 8)},{1 + nth % 5}\n" for nth in range(50)))


@makes("labels.csv")
def labels(path):
    save(path, "id,label\n" + "".join(f"{nth},{nth % 2}\n" for nth in range(50)))


@makes("export.csv")
def export(path):
    save(path, "day;zip;price\n01/02/2024;01067;1,5\n03/04/2024;10115;2,25\n")


@makes("squad.json")
def squad(path):
    rows = [{"question": sentence(nth, 6), "context": sentence(nth, 200 * nth)} for nth in range(1, 5)]
    save(path, json.dumps({"version": "1", "data": rows}))


@makes("chats.jsonl")
def chats(path):
    turns = [[{"role": role, "content": sentence(nth, 5)} for role in ("user", "assistant")] for nth in range(8)]
    save(path, json_lines({"messages": messages} for messages in turns))


@makes("points.parquet")
def points(path):
    x = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
    columns = {"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 4), "label": (x.sum(axis=1) > 0).astype(np.int64)}
    pq.write_table(pa.table(columns), path)


@makes("base-model/")
def base_model(folder):
    import transformers
    from language_support import SMOL

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@makes("photos/")
def photos(folder):
    for nth, content in enumerate(jpegs(62) + jpegs(2, 200, 300)):
        save(folder / ("cat", "dog")[nth % 2] / f"{nth}.jpg", content)


@makes("instances.json")
def coco(path):
    images = [{"id": nth, "file_name": f"{nth}.jpg", "height": 48, "width": 64} for nth in range(3)]
    shape = {"bbox": [10, 10, 30, 20], "segmentation": [[10, 10, 40, 10, 40, 30]], "area": 300, "iscrowd": 0}
    annotations = [{"id": nth, "image_id": nth, "category_id": 1, **shape} for nth in range(3)]
    save(path, json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "sail"}]}))
    for image, content in zip(images, jpegs(3), strict=True):
        save(path.with_name(image["file_name"]), content)


@makes("shards/")
def shards(folder):
    for shard in range(8):
        with tarfile.open(folder / f"train-{shard:04}.tar", "w") as archive:
            for nth, picture in enumerate(jpegs(8)):
                for ending, content in (("jpg", picture), ("cls", str(nth).encode())):
                    member = tarfile.TarInfo(f"{shard}-{nth}.{ending}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


@makes("speech/")
def speech(folder):
    """With the standard library alone, which is all that a GPU's machine may have for it."""
    for nth in range(4):
        file, time = io.BytesIO(), np.arange((nth + 1) * 16_000)
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, 16_000, 0, "NONE", ""))
            writer.writeframes((9000 * np.sin(time * (nth + 1) / 9) * np.sin(time / 3000)).astype("<i2").tobytes())
        save(folder / ("no", "yes")[nth % 2] / f"{nth}.wav", file.getvalue())


@makes("actions/")
def actions(folder):
    from video_support import H264, filmed

    for nth in range(8):
        save(folder / ("run", "swim")[nth % 2] / f"{nth}.mp4", filmed(**H264, count=70))


@makes("scans/")
def scans(folder):
    for nth in range(2):
        ct = np.random.default_rng(nth).normal(0, 500, (20 + nth, 24, 24)).astype(np.int16)
        np.savez(folder / f"{nth}.npz", ct=ct, mask=(ct > 500).astype(np.uint8))
