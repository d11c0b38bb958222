"""Folders of pictures, idx files, COCO and Hugging Face's image columns."""

import gzip
import io
import json
import pickle
import struct

import arrowfeed as af
import datasets
import numpy as np
import PIL.Image
import PIL.ImageOps
import pyarrow as pa
import pytest
from image_support import assert_close, assert_equal_rows, by_pillow, computed, encoded, picture, save, start
from support import write
from torchvision.datasets import ImageFolder


def pictures(folder, *names):
    """Writes a different picture under each name."""
    return [save(folder / name, encoded(picture(6, 7, seed=seed))) for seed, name in enumerate(names)]


def column(dataset, name):
    return dataset[name].to_pylist()


def test_a_folder_has_the_classes_and_order_of_torchvision(tmp_path):
    pictures(tmp_path, "dog/2.png", "dog/10.PNG", "cat/b.jpg", "cat/deep/a.webp", "Zebra/x.png", "10/y.png", "9/z.png")
    save(tmp_path / "cat/notes.txt", b"not a picture")
    theirs = ImageFolder(tmp_path)
    save(tmp_path / "cat/._b.jpg", b"what macOS leaves behind")
    with pytest.warns(UserWarning, match="notes.txt"):
        ours = af.open(tmp_path)
    assert ours.schema.names == ["path", "label", "image"] and ours.schema.field("label").type == pa.int64()
    assert ours.label_names("label") == theirs.classes
    assert list(zip(column(ours, "path"), column(ours, "label"), strict=True)) == theirs.samples
    assert_equal_rows(computed(ours, af.image.decode("image")), [np.array(image) for image, _ in theirs])


def test_the_public_photos(data):
    ours, theirs = af.open(data / "photos/pixabay-folders"), ImageFolder(data / "photos/pixabay-folders")
    assert (len(ours), column(ours, "label")) == (23, theirs.targets)
    sizes = [PIL.Image.open(path).size for path, _ in theirs.samples]
    expected = [{"format": "jpeg", "width": width, "height": height} for width, height in sizes]
    assert column(ours.map(info=af.image.info("image")), "info") == expected


def test_labels_of_loose_files(tmp_path):
    pictures(tmp_path, "a.png", "b.png")
    assert af.open(tmp_path).schema.names == af.open(tmp_path / "*.png").schema.names == ["path", "image"]
    pictures(tmp_path, "cat/c.png")
    assert column(af.open(tmp_path), "label") == [None, None, 0]


def test_names_fix_the_classes(tmp_path):
    pictures(tmp_path, "cat/a.png", "dog/b.png")
    rows = af.open(tmp_path, names=["dog", "fox", "cat"])
    assert (column(rows, "label"), rows.label_names("label")) == ([2, 0], ["dog", "fox", "cat"])
    with pytest.raises(af.Error, match="dog"):
        af.open(tmp_path, names=["cat"]).to_arrow()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label,score\nx/b.png,owl,2.5\na.png,cat,1\n"),
        ("metadata.csv", "path;label;score\nx/b.png;owl;2.5\na.png;cat;1\n"),
        (
            "metadata.jsonl",
            '{"file_name": "x/b.png", "label": "owl", "score": 2.5}\n'
            '{"file_name": "a.png", "label": "cat", "score": 1}',
        ),
    ],
)
def test_metadata_gives_the_rows_and_their_columns(tmp_path, name, text):
    paths = pictures(tmp_path, "train/a.png", "train/x/b.png")
    save(tmp_path / "train" / name, text.encode())
    rows = af.open(tmp_path)
    assert rows.label_names("label") == ["cat", "owl"]
    assert list(rows) == [
        {"path": str(path), "label": label, "score": score, "image": path.read_bytes()}
        for path, label, score in zip(paths, [0, 1], [1, 2.5], strict=True)
    ]


def test_metadata_that_disagrees_with_the_folder(tmp_path):
    pictures(tmp_path, "a.png", "unlisted.png")
    save(tmp_path / "metadata.csv", b"file_name,caption\na.png,waves\n")
    with pytest.warns(UserWarning, match="metadata"):
        assert column(af.open(tmp_path), "caption") == ["waves"]
    save(tmp_path / "metadata.csv", b"file_name,caption\na.png,waves\nunlisted.png,too\ngone.png,nothing\n")
    with pytest.raises(af.Error, match="gone.png"):
        af.open(tmp_path)


def test_only_the_files_of_wanted_rows_are_read(tmp_path):
    first, _ = pictures(tmp_path, "cat/a.png", "dog/b.png")
    rows = af.open(tmp_path)
    first.unlink()
    assert column(rows, "label") == [0, 1]
    assert len(computed(rows.filter("label = 1"), af.image.decode("image"))) == 1
    # A failure of storage is never replaced.
    with pytest.raises(OSError, match="a.png"):
        list(rows.batch(2).loader(on_error="replace"))


def test_a_changed_picture_misses_the_cache_and_a_pickle(tmp_path):
    [path] = pictures(tmp_path, "a.png")

    def decoded():
        return af.open(tmp_path).map(image=af.image.decode("image")).cache()

    pickled = pickle.dumps(decoded())
    assert pickle.loads(pickled)[0]["image"] == picture(6, 7).tolist()
    path.write_bytes(encoded(picture(9, 9)))
    assert decoded()[0]["image"] == picture(9, 9).tolist()
    with pytest.raises(af.DataError, match="changed"):
        pickle.loads(pickled)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


DIGITS, LABELS = picture(5, 4, channels=6), np.array([3, 1, 4, 1, 5], np.uint8)


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_idx(tmp_path, suffix, pack):
    images = save(tmp_path / f"train-images-idx3-ubyte{suffix}", pack(idx(DIGITS)))
    assert af.open(images).schema.names == ["image"]
    save(tmp_path / f"train-labels-idx1-ubyte{suffix}", pack(idx(LABELS)))
    for source in (images, tmp_path):
        [batch] = af.open(source).gather([4, 0, 2]).batch(3)
        assert_equal_rows(batch["image"], DIGITS[[4, 0, 2], ..., None])
        assert (batch["label"].dtype, batch["label"].tolist()) == (np.int64, [5, 3, 4])
    save(tmp_path / f"t10k-images-idx3-ubyte{suffix}", pack(idx(DIGITS)))
    with pytest.raises(af.InvalidError, match="several splits"):
        af.open(tmp_path)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (idx(DIGITS)[:-1], idx(LABELS)),
        (idx(DIGITS)[:9], idx(LABELS)),
        (idx(DIGITS), idx(LABELS[:4])),
        (struct.pack(">4I", 0x803, *[2**32 - 1] * 3), idx(LABELS)),
    ],
    ids=["cut", "cut header", "few labels", "huge"],
)
def test_a_damaged_idx_file_is_named(tmp_path, images, labels):
    save(tmp_path / "train-labels-idx1-ubyte", labels)
    with pytest.raises(af.DataError, match="train-"):
        af.open(save(tmp_path / "train-images-idx3-ubyte", images)).to_arrow()


def test_the_public_mnist(data):
    [batch] = af.open(data / "mnist").batch(10_000)
    assert batch["image"].shape == (10_000, 28, 28, 1)
    assert batch["image"].tobytes() == gzip.decompress((data / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    assert batch["label"][:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert np.bincount(batch["label"]).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


COCO = {
    "images": [{"id": id_, "file_name": f"{id_}.png", "width": 7, "height": 6} for id_ in (30, 10, 20)],
    "annotations": [
        {"id": 1, "image_id": 20, "category_id": 5, "bbox": [1, 2, 3, 4], "area": 12, "iscrowd": 0},
        {"id": 2, "image_id": 30, "category_id": 2, "bbox": [0.5, 0, 2, 1], "area": 2, "iscrowd": 1},
        {"id": 3, "image_id": 20, "category_id": 2, "bbox": [0, 0, 7, 6], "area": 42, "iscrowd": 0},
    ],
    "categories": [{"id": 5, "name": "owl"}, {"id": 2, "name": "cat"}],
}


def coco(folder, images, content=COCO):
    paths = pictures(folder / images, "30.png", "10.png", "20.png")
    return save(folder / "annotations/instances_val2017.json", json.dumps(content).encode()), paths


def test_coco(tmp_path):
    file, paths = coco(tmp_path, "val2017")
    rows = af.open(file)
    expected = {
        "path": list(map(str, paths)),
        "image_id": [30, 10, 20],
        "width": [7] * 3,
        "height": [6] * 3,
        "boxes": [[[0.5, 0, 2.5, 1]], [], [[1, 2, 4, 6], [0, 0, 7, 6]]],
        "labels": [[2], [], [5, 2]],
        "area": [[2], [], [12, 42]],
        "iscrowd": [[1], [], [0, 0]],
        "image": [path.read_bytes() for path in paths],
    }
    assert rows.to_arrow().to_pydict() == expected
    assert [rows.label_names("labels")[id_] for id_ in (2, 5)] == ["cat", "owl"]


def test_images_names_the_folder_of_a_coco_file(tmp_path, monkeypatch):
    file, paths = coco(tmp_path, "somewhere/else")
    with pytest.raises(af.Error, match="images"):
        af.open(file).to_arrow()
    monkeypatch.chdir(tmp_path / "somewhere")
    pickled = pickle.dumps(af.open(file, images="else"))
    monkeypatch.chdir(tmp_path)
    assert column(pickle.loads(pickled), "image") == [path.read_bytes() for path in paths]
    with pytest.raises(af.InvalidError, match="images"):
        af.open(write(tmp_path / "rows.parquet", {"x": [1]}), images="somewhere")


@pytest.mark.parametrize("change", [{"bbox": [1, 2, 3]}, {"image_id": 99}])
def test_a_wrong_annotation_names_its_file(tmp_path, change):
    file, _ = coco(tmp_path, "val2017", COCO | {"annotations": [COCO["annotations"][0] | change]})
    with pytest.raises(af.DataError, match=file.name):
        af.open(file).to_arrow()


def test_the_image_columns_of_hugging_face(tmp_path):
    [path] = pictures(tmp_path, "on_disk.png")
    values = [PIL.Image.fromarray(picture(5, 9)), str(path), None]
    theirs = datasets.Dataset.from_dict({"image": values}, datasets.Features({"image": datasets.Image()}))
    write(tmp_path / "train.parquet", theirs.data.table)
    for rows in (af.open(tmp_path / "train.parquet"), af.from_arrow(theirs)):
        ours = list(rows.map(image=af.image.decode("image"), info=af.image.info("image")))
        assert [row["image"] for row in ours] == [picture(5, 9).tolist(), picture(6, 7).tolist(), None]
        assert [row["info"] and row["info"]["width"] for row in ours] == [9, 7, None]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_any_bytes_decode_to_any_mode(kind, mode):
    files = [encoded(picture(5, 6, channels)) for channels in (1, 2, 3, 4)]
    ours = computed(af.from_dict({"image": pa.array(files, kind)}), af.image.decode("image", mode=mode))
    assert_equal_rows(ours, [by_pillow(file, mode) for file in files])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_is_heeded_on_request_and_before_a_crop(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    content = encoded(picture(40, 56), "JPEG", exif=exif, subsampling=0)
    rows = af.from_dict({"image": [content]})
    upright = np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content))))
    assert_close(computed(rows, af.image.decode("image"))[0], by_pillow(content), 4)
    assert_close(computed(rows, af.image.decode("image", exif=True))[0], upright, 4)
    assert_close(computed(rows, af.image.decode("image", exif=True).crop(19, 3, 10, 12))[0], upright[19:29, 3:15], 4)
    info = rows.map(info=af.image.info("image", exif=True))[0]["info"]
    assert (info["height"], info["width"]) == upright.shape[:2]


def test_from_array_takes_tensors_and_nested_lists():
    for images in ([picture(4, 5), picture(6, 3)], [picture(4, 5)[..., 0], picture(6, 3)[..., 0]]):
        expected = [np.atleast_3d(255 - image) for image in images]
        assert_equal_rows(computed(af.from_dict({"image": images}), start().invert()), expected)
        assert_equal_rows(computed(af.from_dict({"image": images[:1]}), start().invert()), expected[:1])


def test_a_resized_copy_opens_again(tmp_path):
    pictures(tmp_path / "photos", "cat/a.png", "dog/b.png")
    photos, small = af.open(tmp_path / "photos"), af.image.decode("image").resize(4)
    photos.map(image=small.encode_png()).write_parquet(tmp_path / "small.parquet")
    copy = af.open(tmp_path / "small.parquet")
    assert copy.label_names("label") == ["cat", "dog"]
    assert_equal_rows(computed(copy, af.image.decode("image")), computed(photos, small))


def test_names_that_start_with_an_underscore_count_if_they_are_pictures(tmp_path):
    kept = pictures(tmp_path, "_background/1.png", "cat/IMG_3.jpg", "cat/_DSC1.jpg")
    pictures(tmp_path, "__MACOSX/cat/1.jpg", "_SUCCESS", "_logs/1.txt")
    rows = af.open(tmp_path)
    assert (column(rows, "path"), rows.label_names("label")) == (list(map(str, kept)), ["_background", "cat"])


@pytest.mark.parametrize(
    ("names", "words"),
    [(["Train/1.png", "Test/1.png"], "names of splits"), (["all/a/1.png", "all/b/1.png"], "every file has")],
)
def test_labels_that_cannot_be_meant_give_a_warning_under_a_glob(tmp_path, names, words):
    pictures(tmp_path, *names)
    with pytest.warns(UserWarning, match=words):
        af.open(tmp_path / "*")


def test_texts_named_like_the_pictures_do_not_make_a_corpus(tmp_path):
    pictures(tmp_path, "1.jpg", "1.txt", "2.jpg", "2.txt", "classes.txt")
    with pytest.warns(UserWarning, match="skipped 3 files"):
        assert len(af.open(tmp_path).select("image")) == 2


def test_a_heading_of_the_metadata_may_be_spelled_by_a_person(tmp_path):
    [path] = pictures(tmp_path, "1.png")
    save(tmp_path / "metadata.csv", b"File Name,n\n1.png,3\n")
    assert list(af.open(tmp_path).drop("image")) == [{"path": str(path), "n": 3}]


def test_a_coco_picture_must_have_the_size_that_was_annotated(tmp_path):
    images = [{**image, "width": 7.0, "height": 6.0} for image in COCO["images"]]
    file, paths = coco(tmp_path, "val2017", {"type": "instances", **COCO, "images": images})
    exif = PIL.Image.Exif()
    exif[274] = 6
    save(paths[0], encoded(picture(7, 6), "JPEG", exif=exif))
    save(paths[1], encoded(picture(12, 14)))
    rows = af.open(file)
    with pytest.warns(UserWarning, match="exif=True"):
        assert rows[0]["width"] == 7
    with pytest.raises(af.DataError, match=r"10.png, row 1.*14 x 12 pixels, but its annotations are for 7 x 6"):
        rows[1]


def test_the_format_of_a_picture_comes_from_its_content_not_its_name(tmp_path):
    pixels = picture(6, 7)
    for name, format in {"a.jpg": "PNG", "b.png": "BMP", "c.gif": "TIFF"}.items():
        save(tmp_path / name, encoded(pixels, format))
    assert_equal_rows(computed(af.open(tmp_path), af.image.decode("image")), [pixels] * 3)


def test_a_blank_label_is_no_class_and_a_second_table_repeats_no_file(tmp_path):
    pictures(tmp_path, "a.png", "b.png")
    table = save(tmp_path / "metadata.csv", b"file_name,label\na.png,\nb.png,owl\n")
    assert (column(af.open(tmp_path), "label"), af.open(tmp_path).label_names("label")) == ([None, 0], ["owl"])
    save(tmp_path / "metadata.old.csv", table.read_bytes())
    with pytest.raises(af.InvalidError, match="keep one of the two"):
        af.open(tmp_path)
