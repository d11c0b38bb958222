"""Folders made from lists of names, in which each data file holds its own name."""

import gzip
import io
import json
import tarfile

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 1048576\n".encode()


def content_of(name):
    """One row whose column `name` is `name`, in the format that the name stands for."""
    out = io.BytesIO()
    if name.endswith(".gz"):
        return gzip.compress(content_of(name.removesuffix(".gz")))
    if ".parquet" in name:
        pq.write_table(pa.table({"name": [name]}), out)
    elif name.endswith(".png"):
        PIL.Image.new("RGB", (2, 2)).save(out, "PNG")
    elif name.endswith(".tar"):
        with tarfile.open(fileobj=out, mode="w") as archive:
            member = tarfile.TarInfo("0.name")
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    elif name.endswith((".jsonl", ".json")):
        out.write(json.dumps({"name": name}).encode() + b"\n")
    else:
        out.write(f"name\n{name}\n".encode())
    return out.getvalue()


def lay_out(folder, names, contents=None):
    """Makes the files `names`, separated by commas, and those of `contents`. A name that ends in / is a folder."""
    files = {name: content_of(name) for name in map(str.strip, names.split(",")) if name} | (contents or {})
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir()
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def names_in(rows):
    return [name.decode() if isinstance(name, bytes) else name for name in rows["name"].to_pylist()]
