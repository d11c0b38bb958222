"""NumPy's files as a source and as bytes to decode, against `numpy.load`."""

import io
import pickle
import zipfile

import arrowfeed as af
import numpy as np
import pytest
from image_support import assert_equal_rows, computed, save
from support import public_files, shuffle_order

VALUES = np.random.default_rng(0).integers(0, 100, (9, 3, 4))
TYPES = [
    "u1",
    "i1",
    *(order + code for order in "<>" for code in ("i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")),
]


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def npz(write=np.savez, /, **arrays):
    file = io.BytesIO()
    write(file, **arrays)
    return file.getvalue()


def native(array):
    return array.astype(array.dtype.newbyteorder("="))


def whole(dataset):
    [batch] = dataset.batch(len(dataset))
    return batch


def assert_columns(dataset, expected):
    """In order and shuffled."""
    for rows, order in ((dataset, slice(None)), (dataset.shuffle(3), shuffle_order(len(dataset), 3))):
        batch = whole(rows)
        assert list(batch) == list(expected)
        for name, array in expected.items():
            if array.dtype.kind in "US":
                assert batch[name] == array[order].tolist()
            else:
                np.testing.assert_array_equal(batch[name], native(array[order]), name, strict=True)


def decoded(content, **options):
    return computed(af.from_dict({"file": [content]}), af.volume.decode("file", **options))


@pytest.mark.parametrize("name", public_files("records/numpy/*/*.npy"))
def test_public_arrays(data, name):
    array = np.load(data / name)
    expected = {field: array[field] for field in array.dtype.names} if array.dtype.names else {"array": array}
    assert_columns(af.open(data / name), expected)


@pytest.mark.parametrize("name", public_files("records/numpy/*/*.npz"))
def test_public_archives(data, name):
    [row] = af.open(data / name, per_file=True)
    with np.load(data / name) as arrays:
        assert row == {"path": str(data / name)} | {key: own.tolist() for key, own in arrays.items()}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_in_either_order(tmp_path, dtype, order):
    array = VALUES.astype(dtype, order)
    assert_columns(af.open(save(tmp_path / "a.npy", npy(array))), {"array": array})
    for content in (npy(array), npz(np.savez_compressed, only=array)):
        assert_equal_rows(decoded(content, dtype=dtype), [native(array)])
        assert_equal_rows(decoded(content), [array.astype(np.float32)])


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_versions_of_the_header(tmp_path, version):
    assert_columns(af.open(save(tmp_path / "unnamed", npy(VALUES, version))), {"array": VALUES})


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_archives_follow_one_another(tmp_path, access, write):
    names = np.array(["", "é", "日本", *"abcde", "longest"])
    arrays = {"x": VALUES.astype(">f4"), "even": VALUES[:, 0, 0] % 2 == 0, "name": names, "raw": np.char.encode(names)}
    for nth, part in enumerate([slice(0, 4), slice(4, 4), slice(4, 9)]):
        own = {name: array[part] for name, array in arrays.items()}
        own["x"] = np.asfortranarray(own["x"]) if nth else own["x"]
        save(tmp_path / f"{nth}.npz", npz(write, **dict(reversed(own.items())) if nth else own))
    assert_columns(af.open(tmp_path), arrays)
    assert_columns(af.open(tmp_path).filter("even"), {name: own[arrays["even"]] for name, own in arrays.items()})
    assert_columns(af.open(tmp_path, arrays=["name", "x"]), {name: arrays[name] for name in ("name", "x")})


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("shape", [(9,), (3, 3)])
def test_the_fields_of_records_are_columns(tmp_path, shape, align):
    records = np.zeros(shape, np.dtype([("id", "u1"), ("shape", ">f8"), ("größe", "<i2")], align=align), order="F")
    for nth, name in enumerate(records.dtype.names):
        records[name] = VALUES[:, 0, nth].reshape(shape)
    assert_columns(
        af.open(save(tmp_path / "a.npy", npy(records))), {name: records[name] for name in records.dtype.names}
    )


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_each_file_may_be_a_row(tmp_path, write):
    scans = [np.asfortranarray(VALUES[: 3 + nth]) if nth else VALUES for nth in range(3)]
    for nth, scan in enumerate(scans):
        save(tmp_path / f"{nth}.npz", npz(write, ct=scan, mask=scan.astype(np.uint8), age=60 + nth))
    rows, order = af.open(tmp_path, per_file=True).shuffle(1), shuffle_order(3, 1)
    assert whole(rows)["path"] == [str(tmp_path / f"{nth}.npz") for nth in order]
    assert whole(rows)["age"].tolist() == [60 + nth for nth in order]
    assert_equal_rows(whole(rows)["ct"], [scans[nth] for nth in order])
    from_files = af.volume.decode(af.col("file"), key="ct", labels_key="mask", dtype="int64")
    rows = rows.map(file="named_struct('path', path)")
    patches = [computed(rows, own.random_crop(2)) for own in (af.volume.from_array("ct", labels="mask"), from_files)]
    assert_equal_rows(list(patches[0].values()), list(patches[1].values()))
    with pytest.raises(af.InvalidError, match="arrays=.*per_file=True"):
        af.open(tmp_path)


def test_a_loader_resumes_and_its_batches_are_its_own(tmp_path):
    path = save(tmp_path / "a.npy", npy(VALUES))
    next(iter(af.open(path).batch(9).loader()))["array"].fill(0)
    assert path.read_bytes() == npy(VALUES)
    first, second = (pickle.loads(pickle.dumps(af.open(path).shuffle(0).batch(2))).loader() for _ in range(2))
    head = next(iter(first))["array"]
    second.load_state_dict(first.state_dict())
    assert_equal_rows(np.concatenate([head, *(batch["array"] for batch in second)]), VALUES[shuffle_order(9, 0)])


def test_a_changed_archive_is_unpacked_again(tmp_path):
    for values in (VALUES, VALUES[:5] + 1):
        assert_columns(af.open(save(tmp_path / "a.npz", npz(np.savez_compressed, x=values))), {"x": values})


def test_files_that_do_not_match_are_named(tmp_path):
    save(tmp_path / "0.npz", npz(x=VALUES))
    for other, words in [
        ({"x": VALUES / 2}, "float64"),
        ({"x": VALUES[:, :2]}, "per_file"),
        ({"y": VALUES}, "arrays="),
    ]:
        save(tmp_path / "1.npz", npz(**other))
        with pytest.raises(af.InvalidError, match=rf"1\.npz.*{words}"):
            af.open(tmp_path)


def claiming(shape):
    header = f"{{'descr': '<i8', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + VALUES.tobytes()


def test_a_header_of_python_2():
    assert_equal_rows(decoded(claiming("(9L, 3L, 4L)"), dtype="int64"), [VALUES])


def test_a_field_may_have_any_name(tmp_path):
    names = ["it's", 'a "b"', "both ' and \"", "((((((", "back\\slash", "2L", "日本"]
    records = np.arange(3 * len(names)).view([(name, "i8") for name in names])
    path = save(tmp_path / "a.npy", npy(records, (3, 0)))
    assert_columns(af.open(path), {name: records[name] for name in names})


def zipped(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)
    return file.getvalue()


def wrong_checksum():
    content = zipped(npy(VALUES))
    return content.replace(content[14:18], b"abcd")


BAD = {
    "objects": (npy(np.array([{}, []], object)), "pickled"),
    "objects in an archive": (npz(x=np.array([{}], object)), "pickled"),
    "objects in a field": (npy(np.zeros(2, [("a", "i4"), ("b", "O")])), "pickled"),
    "a pickle": (pickle.dumps(VALUES), "pickle"),
    "complex": (npy(VALUES * 1j), "complex"),
    "a field with parts": (npy(np.zeros(2, [("a", "i4", (2,)), ("b", "i4")])), "has parts"),
    "empty": (b"", "empty"),
    "cut header": (npy(VALUES)[:40], "cut short"),
    "cut values": (npy(VALUES)[:-1], "cut short"),
    "cut archive": (npz(x=VALUES)[:-30], "cut short"),
    "two arrays": (npy(VALUES) * 2, "more follows"),
    "too many values": (claiming((10**12, 3, 4)), "needs more"),
    "too many in an archive": (zipped(claiming((10**12, 3, 4))), "needs more"),
    "an overflow": (claiming((2**62, 2**62, 0)), "needs more"),
    "a negative side": (claiming((-9, 3, 4)), "header"),
    "deep brackets": (claiming("[']', " * 500 + "1" + "]" * 500), "has parts"),
    "a wrong checksum": (wrong_checksum(), "checksum"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_refused_as_a_source_and_as_bytes(tmp_path, kind):
    content, words = BAD[kind]
    with pytest.raises(af.DataError, match=rf"a\.npy.*{words}"):
        af.open(save(tmp_path / "a.npy", content), format="numpy").to_arrow()
    with pytest.raises(af.DataError, match=f"row 0.*{words}"):
        decoded(content)


def test_objects_that_are_left_out_do_no_harm(tmp_path):
    content = npz(x=VALUES, notes=np.array([{}], object))
    assert_columns(af.open(save(tmp_path / "a.npz", content), arrays=["x"]), {"x": VALUES})
    assert_equal_rows(decoded(content, key="x", dtype="int64"), [VALUES])


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (npy(VALUES), {"ndim": 2}, "ndim"),
        (npy(VALUES + 0.5), {"dtype": "int32"}, 'dtype="float64"'),
        (npz(x=VALUES, y=VALUES * 9), {"key": "x", "labels_key": "y"}, "uint8 cannot hold.*labels"),
        (npz(x=VALUES, y=VALUES), {}, "key"),
        (npy(VALUES), {"labels_key": "mask"}, "without labels_key"),
        (npz(np.savez_compressed, x=VALUES), {"max_bytes": 500}, "max_bytes"),
    ],
    ids=range(6),
)
def test_decoding_names_the_option_to_change(content, options, words):
    with pytest.raises(af.DataError, match=words):
        decoded(content, **options)


def test_sql_decodes_and_a_bad_row_is_replaced():
    rows = af.from_dict({"file": [npy(VALUES), b"junk"]}).map(x="volume_flip(volume_decode(file, 3, 'int64'), 0)")
    with pytest.warns(UserWarning):
        [batch] = rows.batch(2).loader(on_error="replace")
    assert_equal_rows(batch["x"], [VALUES[::-1]] * 2)


def test_an_uncompressed_archive_is_checked_as_numpy_checks_it(tmp_path):
    content = bytearray(npz(a=np.full((100, 4), 7, np.uint8)))
    content[content.index(b"\7" * 400) + 200] = 8
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(zipfile.BadZipFile):
        np.load(tmp_path / "a.npz")["a"]
    with pytest.raises(af.DataError, match=r"a\.npz.*checksum"):
        af.open(tmp_path / "a.npz")[0]
    with pytest.raises(af.DataError, match="checksum"):
        decoded(bytes(content), ndim=2, dtype="uint8")
