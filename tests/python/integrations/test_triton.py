"""Exported models give training's tensors in a real Triton server, and what cannot be served is refused."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arrowfeed as af
import audio_support
import numpy as np
import pyarrow as pa
import pytest
import triton_support
from arrowfeed.integrations.triton import _pbtxt
from image_support import encoded, picture
from tokenizers import Tokenizer, models, pre_tokenizers
from triton_support import TritonError

TEXTS = ["the cat sat", "naïve", "", "the dog sat on the cat"]
PHOTOS = [encoded(picture(20 + 3 * row, 30, seed=row), format) for row, format in enumerate(["PNG", "JPEG", "WEBP"])]
LONGS = pa.list_(pa.int64())
ODD_NAME = 'a "b" \\ é\n} #'

# The user's model: it adds up each row of its inputs.
SUMS = """
import numpy as np
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            inputs = [tensor.as_numpy() for tensor in request.inputs()]
            sums = sum(each.reshape(len(each), -1).sum(1, np.float64, keepdims=True) for each in inputs)
            responses.append(triton.InferenceResponse([triton.Tensor("sums", sums)]))
        return responses
"""
CLASSIFIER = """# Reads tokens. input { name: "not this" }
name: 'classifier'  backend: "python"
max_batch_size : 8
input [
  {
    name: "input" "_ids"  # In two pieces.
    data_type: TYPE_INT64
    dims: [ -1 ]
  },
  { name: "attention_mask", data_type: TYPE_INT32, dims: -1; }
]
input: < name: "temperature" data_type: TYPE_FP32 dims: 1 optional: true >
output { name: "sums" data_type: TYPE_FP64 dims: [1] }
parameters: { key: "note # ]", value: { string_value: "\\"}" } }
instance_group [{ kind: KIND_CPU }]
""".replace("\n", "\r\n")
UNBATCHED = """backend: "python"
input { name: "image" data_type: TYPE_FP32 dims: -1 dims: 3 dims: 8 dims: 8 }
input { name: "width" data_type: TYPE_INT64 dims: -1 }
output { name: "sums" data_type: TYPE_FP64 dims: [-1, 1] }
instance_group { kind: KIND_CPU }
"""

# Each column's type, and a request for it.
KINDS = {
    "flag": (pa.bool_(), np.array([[True], [False]])),
    "half": (pa.float16(), np.array([[0.5], [np.inf]], np.float16)),
    "large": (pa.uint64(), np.array([[2**64 - 1], [0]], np.uint64)),
    "view": (pa.string_view(), np.array([["é".encode()], [b""]], object)),
    "category": (pa.dictionary(pa.int8(), pa.string()), np.array([[b"z"], [b"a"]], object)),
    "bytes": (pa.binary(), np.array([[b"\xff\0"], [b"\0"]], object)),
    "list": (pa.large_list(pa.int16()), np.arange(6, dtype=np.int16).reshape(2, 3)),
    "empty": (pa.list_(pa.list_(pa.int8())), np.zeros((2, 0, 0), np.int8)),
    "nested": (pa.list_(pa.list_(pa.float32())), np.arange(12, dtype=np.float32).reshape(2, 3, 2)),
    "pairs": (pa.list_(pa.list_(pa.int32(), 2)), np.arange(12, dtype=np.int32).reshape(2, 3, 2)),
    "words": (pa.list_(pa.string()), np.array([[b"a", b"b"], [b"c", b""]], object)),
    "tensor": (pa.fixed_shape_tensor(pa.float64(), [2, 3]), np.arange(12.0).reshape(2, 2, 3)),
    ODD_NAME: (pa.int8(), np.array([[1], [2]], np.int8)),
}
POINT = {"point.x": np.array([[1], [2]], np.int32), "point.name": np.array([[b"p"], [b"q"]], object)}


def tokens():
    words = ["[PAD]", "[UNK]", "the", "cat", "sat", "naïve", "on"]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return af.text.tokenize("text", tokenizer)


def text_model(ids=None):
    return af.compile({"text": "string"}, input_ids=tokens().cast(LONGS) if ids is None else ids).pad({"input_ids": 0})


def image_columns():
    image = af.image.decode("photo").resize(10).center_crop(8).normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])
    return {"image": image, "width": af.image.info("photo").struct.field("width").cast("int64")}


def media_columns():
    return {
        "photo": af.image.decode("photo"),
        "small": af.image.from_array("pixels").resize((4, 4)).random_flip(),
        "samples": af.audio.decode("sound"),
        "ids": tokens(),
        "first": "nullif(text, 'nothing')",
    }


def add_model(repository, name, config):
    (repository / name / "1").mkdir(parents=True, exist_ok=True)
    (repository / name / "1" / "model.py").write_text(SUMS)
    (repository / name / "config.pbtxt").write_bytes(config if isinstance(config, bytes) else config.encode())


def column(values):
    return np.array(values, object).reshape(-1, 1)


def trained(dataset, columns, seed=None, **padding):
    """The one batch that training's loader gives."""
    (batch,) = dataset.map(**columns).select(list(columns)).batch(len(dataset), **padding).loader(seed=seed)
    return batch


def assert_same(served, expected):
    assert served.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(served[name], values, err_msg=name, strict=True)


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def media_rows(photos=PHOTOS[:1] * 2, texts=("the cat", "cat sat")):
    sounds = [audio_support.encoded(audio_support.sound(400, seed=row)) for row in range(2)]
    pixels = np.stack([picture(5, 6, seed=row) for row in range(2)])
    rows = af.from_dict({"photo": photos, "sound": sounds, "text": texts, "pixels": list(map(encoded, pixels))})
    request = {"photo": column(photos), "sound": column(sounds), "text": column(texts), "pixels": pixels}
    return rows.map(pixels=af.image.decode("pixels")), request


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    add_model(repository, "classifier", CLASSIFIER)
    add_model(repository, "unbatched", UNBATCHED)
    text_model().export_triton(repository, model="classifier")
    images = af.compile({"photo": "binary"}, **image_columns(), unused=af.image.decode("photo"))
    images.export_triton(repository, "images", model="unbatched", ensemble="photos")
    af.compile(media_rows()[0].schema, seed=5, **media_columns()).export_triton(repository, "media")
    types = {name: type_ for name, (type_, _) in KINDS.items()} | {"point": pa.struct({"x": "int32", "name": "string"})}
    af.compile(types, **{name: af.col(name) for name in types}).export_triton(repository, "kinds")
    # Nothing may depend on where it was exported.
    with triton_support.server(repository.rename(repository.with_name("moved"))) as started:
        yield started


def test_text_is_served_as_it_was_trained_on(server):
    expected = trained(af.from_dict({"text": TEXTS}), {"input_ids": tokens().cast(LONGS)}, pad={"input_ids": 0})
    # The mask is in the type that the classifier takes.
    narrowed = {"attention_mask": expected["attention_mask"].astype(np.int32)}
    assert_same(server.infer("preprocess", {"text": column(TEXTS)}), expected | narrowed)
    sums = (expected["input_ids"] + expected["attention_mask"]).sum(1, np.float64, keepdims=True)
    assert_same(server.infer("classifier_ensemble", {"text": column(TEXTS)}), {"sums": sums})
    assert server.config("classifier_ensemble")["max_batch_size"] == 8


def test_images_are_served_as_they_were_trained_on(server):
    rows = af.from_dict({"photo": PHOTOS})
    expected = trained(rows, image_columns())
    served = server.infer("images", {"photo": column(PHOTOS[1:2])})
    assert served.pop("unused").shape == (1, 23, 30, 3)
    assert_same(served, {name: values[1:2] for name, values in expected.items()})
    # The photos differ in size, which does not matter to an ensemble that leaves "unused" out.
    sums = expected["image"].reshape(3, -1).sum(1, np.float64, keepdims=True) + 30
    assert_same(server.infer("photos", {"photo": column(PHOTOS)}), {"sums": sums})


def test_sounds_variable_tensors_and_seeded_draws(server):
    rows, request = media_rows()
    expected = trained(rows, media_columns(), seed=5)
    expected |= {name: np.stack(list(expected[name])) for name in ("samples", "ids")}
    assert_same(server.infer("media", request), expected | {"first": column([b"the cat", b"cat sat"])})
    assert [tensor["dims"] for tensor in server.config("media")["output"][:3]] == [[-1, -1, 3], [4, 4, 3], [-1]]


def test_every_kind_of_column_passes_unchanged(server):
    request = {name: values for name, (_, values) in KINDS.items()} | POINT
    assert_same(server.infer("kinds", request), request)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"photos": [PHOTOS[0], b"no picture"]}, "row 1"),
        ({"photos": PHOTOS[:2]}, 'output "photo" differ in shape.*resize'),
        ({"texts": ["the cat", "cat"]}, r'output "ids" differ in shape.*pad\(\)'),
        ({"texts": ["nothing", "cat"]}, 'output "first" has a null'),
    ],
)
def test_a_bad_request_says_why(server, changes, message):
    with pytest.raises(TritonError, match=message):
        server.infer("media", media_rows(**changes)[1])


def test_requests_do_not_affect_each_other(server):
    def ask(words):
        try:
            return server.infer("preprocess", {"text": column(["cat " * words if words % 3 else b"\xff"])})["input_ids"]
        except TritonError as error:
            return str(error)

    with ThreadPoolExecutor(8) as pool:
        for words, answer in enumerate(pool.map(ask, range(24))):
            assert answer.tolist() == [[3] * words] if words % 3 else 'the input "text" is not valid' in answer


@pytest.mark.skipif(np.__version__.startswith("1."), reason="needs NumPy 2")
def test_a_numpy_that_the_server_would_garble_is_refused(tmp_path, monkeypatch):
    text_model().export_triton(tmp_path / "models")
    # The server's libraries, without the NumPy 1 that lies beside them.
    (tmp_path / "nvidia_pytriton.libs").symlink_to(triton_support.WHEEL / "nvidia_pytriton.libs")
    monkeypatch.setattr(triton_support, "WHEEL", tmp_path)
    with pytest.raises(TritonError, match='pip install "numpy<2"'), triton_support.server(tmp_path / "models"):
        pass


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_configuration_in_any_encoding(tmp_path, encoding):
    for name, config in ("plain", CLASSIFIER), ("other", f"# Café\n{CLASSIFIER}".encode(encoding)):
        add_model(tmp_path / name, "classifier", config)
        text_model().export_triton(tmp_path / name, model="classifier")
    assert files_of(tmp_path / "plain" / "classifier_ensemble") == files_of(tmp_path / "other" / "classifier_ensemble")


def test_strings_read_back(tmp_path):
    (tmp_path / "text").write_bytes(f"a: {_pbtxt.quoted(ODD_NAME)} a: '\\x41\\u00e9\\t' b: -1e-3".encode())
    assert _pbtxt.read(tmp_path / "text") == {"a": [ODD_NAME, "Aé\t"], "b": ["-1e-3"]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("INT64\r", "INT32\r", r'"input_ids" as TYPE_INT32, but it is TYPE_INT64.*pyarrow\.int32\(\)'),
        ('"_ids"', '"s"', 'takes "inputs", but the outputs are "input_ids", "attention_mask"'),
        ("optional: true", "", 'takes "temperature"'),
        ("[ -1 ]", "[ -1, -1 ]", r"dims \[-1, -1\], but it has \[-1\].*max_batch_size"),
        ('"sums"', '"text"', '"text" is both an input column and an output'),
        (": 8", ": ${size}", r"config.pbtxt, line 3: expected a value, but found '\$'"),
        (": 8", ": many", "max_batch_size must be an integer"),
        ("KIND_CPU }]", "KIND_CPU", "but found the end of the file"),
        ("output {", "other {", "lists no output"),
        ("dims: [1]", "", 'output "sums" has no dims'),
        ("TYPE_FP64", "FP64", "unknown data_type 'FP64'"),
        ("backend:", "a {" * 2000, "expected less nesting"),
    ],
    ids=range(12),
)
def test_a_model_that_does_not_fit_is_refused(tmp_path, old, new, message):
    add_model(tmp_path, "classifier", CLASSIFIER.replace(old, new))
    with pytest.raises(af.Error, match=message):
        text_model().export_triton(tmp_path, model="classifier")
    assert os.listdir(tmp_path) == ["classifier"]


def test_the_remedy_for_common_mistakes(tmp_path):
    add_model(tmp_path, "classifier", CLASSIFIER)
    add_model(tmp_path, "unbatched", UNBATCHED.replace("dims: 8 }", "dims: 9 }"))
    text, ids = {"text": "string"}, tokens().cast(LONGS)
    for compiled, model, message in [
        (text_model(tokens()), "classifier", r"\.cast\(pyarrow.list_\(pyarrow.int64\(\)\)\)"),
        (af.compile({"photo": "binary"}, image=af.image.decode("photo")), "unbatched", r'\.cast\("float32"\)'),
        (af.compile(text, input_ids=ids), "classifier", r'call pad\({"input_ids": 0}\)'),
        (af.compile(text, both=af.struct(input_ids=ids)), "classifier", r'call unnest\("both"\)'),
        (af.compile({"photo": "binary"}, **image_columns()), "unbatched", r"8, 9\], but it has \[-1, 3, 8, 8\]"),
        (text_model(), "absent", "there is no .*absent.config.pbtxt"),
    ]:
        with pytest.raises(af.Error, match=message):
            compiled.export_triton(tmp_path, model=model)


@pytest.mark.parametrize(
    ("types", "columns", "message"),
    [
        ({"x": pa.timestamp("s")}, {"y": "x is null"}, 'input "x" is timestamp'),
        ({"x": pa.list_(pa.struct({"role": "string"}))}, {"y": "x is null"}, 'input "x" is list.*JSON text'),
        ({"x": "string"}, {"y": "cast(x as date)"}, 'output "y" is date32.*cast'),
        ({"x": "int8"}, {"y": af.struct(z="x"), "y.z": "x"}, 'two outputs would be named "y.z"'),
        ({"x": "binary"}, {"y": af.image.decode("x").normalize([0] * 3, [1] * 3, dtype="bfloat16")}, '"y" is bfloat16'),
    ],
)
def test_what_triton_cannot_carry_is_refused(tmp_path, types, columns, message):
    with pytest.raises(af.InvalidError, match=message):
        af.compile(types, **columns).export_triton(tmp_path / "models")
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize("name", ["", "..", "../out", "a/b", "a\\b", "C:x", ".hidden", "a\nb"])
@pytest.mark.parametrize("argument", ["name", "model", "ensemble"])
def test_names_stay_in_the_repository(tmp_path, argument, name):
    with pytest.raises(af.InvalidError, match=f"{argument} must be the name of one folder"):
        text_model().export_triton(tmp_path / "models", **{"model": "classifier", argument: name})
    assert os.listdir(tmp_path) == []


def test_wrong_arguments(tmp_path):
    for options, message in [
        ({"ensemble": "both"}, "needs model="),
        ({"model": "Preprocess"}, "must differ"),
        ({"max_batch_size": -1}, "at least 0"),
    ]:
        with pytest.raises(af.InvalidError, match=message):
            text_model().export_triton(tmp_path, **options)
    (tmp_path / "file").touch()
    with pytest.raises(af.StorageError, match="cannot export to"):
        text_model().export_triton(tmp_path / "file")


def test_only_an_exported_folder_is_replaced(tmp_path):
    add_model(tmp_path, "classifier", CLASSIFIER)
    text_model().export_triton(tmp_path, model="classifier")
    (tmp_path / "preprocess" / "1" / "__pycache__").mkdir()
    (tmp_path / "preprocess" / "1" / "__pycache__" / "model.pyc").touch()
    text_model().export_triton(tmp_path, model="classifier", max_batch_size=2)
    assert sorted(files_of(tmp_path / "preprocess")) == ["1/compiled.json", "1/model.py", "config.pbtxt"]
    assert "max_batch_size: 2\n" in (tmp_path / "classifier_ensemble" / "config.pbtxt").read_text()

    (tmp_path / "link").symlink_to(tmp_path / "preprocess")
    shutil.copytree(tmp_path / "classifier_ensemble" / "1", tmp_path / "classifier_ensemble" / "2")
    before = files_of(tmp_path)
    for options, message in [
        ({"name": "classifier"}, "not a folder that was exported"),
        ({"name": "link"}, "not a folder that was exported"),
        ({"model": "classifier"}, "has 2/.keep, which was not exported"),
    ]:
        with pytest.raises(af.InvalidError, match=message):
            text_model().export_triton(tmp_path, **options)
    assert files_of(tmp_path) == before


@pytest.mark.parametrize(
    "file",
    [
        "preprocess/config.pbtxt",
        "preprocess/1/model.py",
        "preprocess/1/compiled.json",
        "preprocess/1/__pycache__/notes.txt",
        "preprocess/labels.txt",
        "classifier_ensemble/config.pbtxt",
    ],
)
def test_an_edit_is_replaced_only_with_overwrite(tmp_path, file):
    add_model(tmp_path, "classifier", CLASSIFIER)
    text_model().export_triton(tmp_path, model="classifier")
    exported = files_of(tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_bytes(exported.get(file, b"") + b"# Mine.\n")
    edited = files_of(tmp_path)
    with pytest.raises(af.InvalidError, match=f"has {file.partition('/')[2]}, which was.*overwrite=True"):
        text_model().export_triton(tmp_path, model="classifier")
    assert files_of(tmp_path) == edited
    text_model().export_triton(tmp_path, model="classifier", overwrite=True)
    assert files_of(tmp_path) == exported


def test_other_line_ends_are_no_edit_but_missing_digests_are(tmp_path):
    text_model().export_triton(tmp_path)
    for name, content in files_of(tmp_path).items():
        (tmp_path / name).write_bytes(content.replace(b"\n", b"\r\n"))
    text_model().export_triton(tmp_path)
    config = tmp_path / "preprocess" / "config.pbtxt"
    config.write_text(config.read_text().partition("# sha256")[0])
    with pytest.raises(af.InvalidError, match="no digests.*overwrite=True"):
        text_model().export_triton(tmp_path)


def test_overwrite_replaces_a_link_and_spares_its_target(tmp_path):
    add_model(tmp_path, "mine", CLASSIFIER)
    before = files_of(tmp_path / "mine")
    (tmp_path / "preprocess").symlink_to(tmp_path / "mine")
    text_model().export_triton(tmp_path, overwrite=True)
    assert files_of(tmp_path / "mine") == before
    assert "1/compiled.json" in files_of(tmp_path / "preprocess")


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_export_leaves_the_earlier_one(tmp_path, monkeypatch, failing):
    add_model(tmp_path, "classifier", CLASSIFIER)
    text_model().export_triton(tmp_path, model="classifier")
    before, rename, calls = files_of(tmp_path), Path.rename, iter(range(100))

    def refusing(source, target):
        if next(calls) == failing:
            raise PermissionError("refused")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", refusing)
    with pytest.raises(af.StorageError, match="refused"):
        text_model().export_triton(tmp_path, model="classifier", max_batch_size=2)
    assert files_of(tmp_path) == before
    assert sorted(os.listdir(tmp_path)) == ["classifier", "classifier_ensemble", "preprocess"]
