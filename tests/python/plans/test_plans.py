"""A loaded plan is the dataset that was saved, and a file that is no plan is refused."""

import datetime
import inspect
import json
import os
import pickle
import random
import re
import shutil
import struct
from pathlib import Path

import arrowfeed as af
import docs_files
import numpy as np
import plan_support as cases
import pytest
from arrowfeed import col, lit
from plan_support import STEPS, VERBS, called, loader_of, rows
from records_support import write_shards
from storage_support import SECRET, Web
from support import columns_of, linux_only, run, write

STORED = Path(__file__).parents[1] / "fixtures/stored"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tokenizer(tmp_path):
    return cases.write_tokenizer(tmp_path / "tokenizer")


def behaviour(dataset):
    loader = loader_of(dataset)
    epochs = [[(columns_of(batch), loader.state_dict()) for batch in loader] for _ in range(2)]
    return len(dataset), epochs


def assert_same(loaded, dataset):
    assert loaded.schema.equals(dataset.schema, check_metadata=True)
    assert behaviour(loaded) == behaviour(dataset)


def round_trip(dataset, *, deleting=None):
    dataset.save_plan("plan.json")
    if deleting:
        behaviour(dataset)
        shutil.rmtree(deleting)
    loaded = af.load_plan("plan.json")
    assert_same(loaded, dataset)
    loaded.save_plan("again.json")
    assert Path("again.json").read_text() == Path("plan.json").read_text()
    return loaded


def mapped(family, expressions):
    columns = {f"result{nth}": expression for nth, expression in enumerate(expressions)}
    return rows(family).map(**columns).select(*columns)


def public(owner):
    return {name for name in vars(owner) if not name.startswith("_") and callable(getattr(owner, name))}


def options_of(function):
    return set(inspect.signature(function).parameters) - {"self", "options"}


@pytest.mark.filterwarnings("ignore:arrowfeed. skipped")
@pytest.mark.parametrize("verb", VERBS)
def test_verbs(verb):
    round_trip(VERBS[verb]())


def test_no_verb_is_missing():
    methods = {name: getattr(af.Dataset, name) for name in dir(af.Dataset) if not name.startswith("_")}
    returns = {name: str(getattr(own, "__annotations__", {}).get("return")) for name, own in methods.items()}
    verbs = {name for name, kind in returns.items() if kind in ("Dataset", "Self", "list[Dataset]", "list[Self]")}
    assert len(verbs) > 20
    assert verbs - {name.split()[0] for name in VERBS} == {"flat_map"}


@pytest.mark.parametrize(("family", "step"), [(family, step) for family in STEPS for step in STEPS[family]])
def test_steps(family, step):
    dataset = mapped(family, [cases.chain(family, step)])
    if step == "whisper_features":
        dataset = dataset.limit(1)
    round_trip(dataset)


@pytest.mark.parametrize("family", ["image", "audio", "volume"])
def test_steps_in_sql_strings(family):
    round_trip(mapped(family, [cases.sql_chain(family, step) for step in STEPS[family] if step != "whisper_features"]))


@pytest.mark.parametrize("kind", [af.image.Image, af.audio.Audio, af.volume.Volume])
def test_no_step_or_option_is_missing(kind):
    steps = STEPS[kind.__name__.lower()]
    assert set(steps) == {name for own in kind.__mro__[: kind.__mro__.index(af.Expr)] for name in public(own)}
    assert {step: lacking for step in steps if (lacking := options_of(getattr(kind, step)) - set(steps[step]))} == {}


@pytest.mark.parametrize("family", ["plain", "image", "audio", "volume", "video"])
def test_operators(family, tokenizer):
    round_trip(mapped(family, [called(*call) for call in cases.operators(tokenizer)[family]]), deleting=tokenizer)


@pytest.mark.parametrize("call", cases.MIXING, ids=lambda call: call[0])
def test_mixing(call):
    round_trip(rows("image").select("pixels", "label").repeat(4).batch(2).map(mixed=called(*call)))


def test_no_operator_or_option_is_missing(tokenizer):
    given = {}
    for name, arguments, options in sum(cases.operators(tokenizer).values(), cases.MIXING):
        bound = inspect.signature(cases.function(name)).bind(*arguments, **options)
        given.setdefault(name, set()).update(bound.arguments)
    families = ("text", "random", "image", "audio", "video", "volume")
    names = [f"{family}.{name}" for family in families for name in getattr(af, family).__all__ if name.islower()]
    assert given == {name: options_of(cases.function(name)) for name in names}


def test_long_chains_with_expressions_for_numbers():
    size = af.random.choice([4, 6])
    image = af.image.decode("file", boxes="boxes", masks="mask").random_flip().rotate(af.random.normal(0, 20))
    image = (
        image.random_crop(8).resize([size, size]).brightness(col("amount") / 2).normalize(0.5, 0.5, dtype="bfloat16")
    )
    round_trip(mapped("image", [image, af.image.from_array(af.image.decode("file").random_flip()).random_flip()]))
    sound = af.audio.decode("file", rate=16_000).gain(af.random.uniform()).add_noise(5).mel(4, n_fft=64).decibels()
    round_trip(mapped("audio", [sound.spec_augment().pad_or_trim(9)]))
    round_trip(mapped("video", [af.video.decode("file", frames=2, start="random").random_crop(8).normalize(0.5, 1)]))


@pytest.mark.parametrize("text", cases.SQL)
def test_sql_strings(text):
    round_trip(mapped("plain", [text]))


def test_literals():
    round_trip(mapped("plain", [*map(lit, cases.LITERALS), lit(None, "int16"), lit(1, "float16")]))


def test_floats_keep_every_bit():
    draws = random.Random(0)
    floats = [struct.unpack("d", draws.randbytes(8))[0] for _ in range(50)] + [draws.random() for _ in range(50)]
    round_trip(mapped("plain", map(lit, floats)).limit(1))


ARGUMENTS = {
    "str": {"pattern": "e", "patterns": ["at", "ll"], "prefix": "the", "suffix": "n", "value": "E", "by": " "}
    | {"n": 2, "length": 9, "offset": 1, "format": "%Y-%m-%d %H:%M"},
    "list": {"other": col("ids"), "item": 5, "element": 5, "index": 0, "separator": "-", "offset": 1},
    "dt": {"by": "1mo2d", "format": "%d.%m.%Y", "every": "1d"},
    "struct": {"name": "b"},
    "": {"name": "y", "to": "float32", "value": 1, "lower_bound": 1, "upper_bound": 3, "values": [2.5], "exponent": 1.5}
    | {"quantile": 0.3},
}
SUBJECTS = {
    "str": col("text"),
    "list": col("ids"),
    "dt": col("at"),
    "struct": col("pair"),
    "": col("x"),
    "to_date": col("at").dt.strftime("%Y-%m-%d"),
    "to_datetime": col("at").dt.strftime("%Y-%m-%d %H:%M"),
    "to_integer": col("id").cast("string"),
    "join": col("text").str.split(" "),
    "total": col("at") - datetime.datetime(2020, 1, 1),
    **dict.fromkeys(["all", "any", "not_"], col("ok")),
}
AGGREGATES = {"all", "any", "count", "first", "implode", "last", "len", "max", "mean", "median", "min", "n_unique"}
AGGREGATES |= {"null_count", "quantile", "std", "sum", "var"}


def methods():
    for space in ARGUMENTS:
        owner = getattr(col("x"), space) if space else col("x")
        yield from ((space, name) for name in dir(owner) if name[0] != "_" and inspect.ismethod(getattr(owner, name)))


@pytest.mark.parametrize(("space", "name"), list(methods()))
def test_every_method_of_expressions(space, name):
    subject = SUBJECTS.get("total" if name.startswith("total_") else name, SUBJECTS[space])
    method = getattr(getattr(subject, space) if space else subject, name)
    needed = [own.name for own in inspect.signature(method).parameters.values() if own.default is own.empty]
    arguments = {"clip": [1, 3], "extract": ["(e.)"]}.get(name) or [ARGUMENTS[space][own] for own in needed]
    if not space and name in AGGREGATES:
        round_trip(rows().group_by("lang").agg(result=method(*arguments)))
    else:
        round_trip(mapped("plain", [method(*arguments)]))


def test_signs_and_functions_of_expressions():
    n, ok = col("id") + 1, col("ok")
    numbers = [n + 1, 1 - n, n * 2, n / 2, -n // 2, -n % 3, n**2, n**5, 2.0**n, abs(n), round(col("x"), 1)]
    others = [(ok & ~ok) | (ok ^ (n > 2)), af.coalesce(col("n"), 0), af.struct(col("x"), twice=n * 2)]
    others += [af.when(ok).then(1).when(n > 2).then(2).otherwise(3), col("text").cast("int32", strict=False)]
    round_trip(mapped("plain", [*numbers, *others, af.concat_str(n, col("n"), separator="-", ignore_nulls=True)]))


def text_calls(tokenizer):
    return [
        f"tokenize(text, '{tokenizer}')",
        f"tokenize(text, '{tokenizer}', append => '<end>', max_length => 5)",
        f"encode_text(text, '{tokenizer}', pair => lang, max_length => 6)",
        f"chat(messages, '{tokenizer}', train_on => 'last')",
        "remove_stop_words(normalize(text, 'NFKC'))",
    ]


def test_tokenizers_of_sql_strings_are_inside(tokenizer):
    masked = f"mask_tokens(text, '{tokenizer}', probability => 0.5)"
    dataset = mapped("plain", [*text_calls(tokenizer), masked]).filter("length(result0) > 3")
    round_trip(dataset, deleting=tokenizer)


def test_tokenizers_of_a_query_are_inside(tokenizer):
    columns = ", ".join(f"{call} as c{nth}" for nth, call in enumerate(text_calls(tokenizer)))
    round_trip(af.sql(f"select {columns} from docs", docs=rows()), deleting=tokenizer)


def test_tokenizers_in_filters_and_aggregates_are_inside(tokenizer):
    short, long = (f"length({call})" for call in text_calls(tokenizer)[1::-1])
    dataset = rows().filter(f"{long} > {short}").group_by("lang").agg(short=f"sum({short})", long=f"sum({long})")
    round_trip(dataset, deleting=tokenizer)


def test_a_tokenizer_object_is_saved_once(tokenizer):
    from tokenizers import Tokenizer

    own = Tokenizer.from_file(f"{tokenizer}/tokenizer.json")
    round_trip(mapped("plain", [af.text.tokenize("text", own), af.text.encode("lang", own)]), deleting=tokenizer)
    assert len(json.loads(Path("plan.json").read_text())["expressions"]["tokenizers"]) == 1


def test_shared_draws_stay_shared_and_others_apart():
    draw, crop = af.random.uniform(), af.image.decode("file").random_crop(3)
    dataset = rows("image").map(a=draw, b=draw + 0, other=af.random.uniform()).map(later=draw)
    dataset = dataset.map(
        small=crop, same=crop, longer=crop.invert(), apart=af.image.decode("file").random_crop(3)
    ).repeat(5)
    [batch] = round_trip(dataset).select("a", "b", "other", "small", "same", "longer", "apart").batch(10)
    assert batch["a"].tolist() == batch["b"].tolist() != batch["other"].tolist()
    assert batch["small"].tolist() == batch["same"].tolist() == (255 - batch["longer"]).tolist()
    assert batch["small"].tolist() != batch["apart"].tolist()


def test_draws_of_sql_strings_and_of_verbs_added_after_loading():
    dataset = rows().map(a="random_uniform(0, 1)", b="random_normal(0, 1)", c="random_coin(0.5)")
    assert_same(round_trip(dataset).map(e=af.random.uniform()), dataset.map(e=af.random.uniform()))


def test_a_dataset_that_is_used_twice_is_saved_once():
    dataset = rows().select("id")
    for _ in range(4):
        dataset = af.concat([dataset, dataset])
    round_trip(dataset)
    assert len(json.loads(Path("plan.json").read_text())["steps"]) == 6


def saved(name, content):
    docs_files.save(Path(name), content)
    return name


def made(name):
    docs_files.furnish(Path.cwd(), name)
    return name


def arrays():
    np.savez("a.npz", x=cases.noise(3, 2), y=np.arange(3))
    return "a.npz"


def coco():
    docs_files.coco(Path("pictures/instances.json"))
    return shutil.move("pictures/instances.json", "instances.json")


def configurations():
    names = [f"hub/{config}/{split}.parquet" for config in ("en", "fr") for split in ("train", "test")]
    saved("hub/README.md", "---\nconfigs:\n- config_name: en\n  data_dir: en\n- config_name: fr\n  data_dir: fr\n---\n")
    for name in map(Path, names):
        name.parent.mkdir(exist_ok=True)
        write(name, {"file": [str(name)] * 3, "id": [1, 2, 3]})
    return "hub"


def records(format):
    return lambda: write_shards(format, "records", 6, 2)[0]


def tfrecord():
    rows().select("id", "text").write_tfrecord("a.tfrecord")
    return "a.tfrecord"


EXPORT = "a title\nдень|цена|zip|note\n01/02/2024|1,5|01067|'a|b'\n03/04/2024|-|10115|c\n".encode("cp1251")
IDX = struct.pack(">4I", 0x803, 3, 2, 4) + bytes(range(24))
SOURCES = {
    "arrow": (lambda: write(Path("a.arrow"), cases.table("plain")), {"mmap": False}),
    "parquet": (lambda: made("news/"), {"types": {"year": "int16"}}),
    "parquet glob": (lambda: made("corpus/") + "part-{0..1}.par*", {}),
    "parquet list": (lambda: [made("corpus/") + "part-1.parquet", "corpus/part-0.parquet"], {}),
    "csv": (
        lambda: saved("a.data", EXPORT),
        {"encoding": "windows-1251", "separator": "|", "quote": "'", "header": True, "skip_rows": 1, "decimal": ","}
        | {"names": ["day", "price", "zip", "note"], "day_first": True, "null_values": "-", "types": {"zip": "string"}},
    ),
    "csv unquoted": (lambda: saved("a.csv", '"a,1\nb",2\n'), {"quote": "", "header": False, "null_values": []}),
    "csv escaped": (
        lambda: saved("a.csv", 'a,b,c\n"x\\"y",1,2\n\nz,3,4,5\nw,6,7\n'),
        {"escape": "\\", "columns": ["b", "a"], "file_column": "file", "on_error": "skip", "skip_blank_lines": True},
    ),
    "parquet split": (configurations, {"config": "fr", "split": "test"}),
    "json": (lambda: made("squad.json"), {"field": "data"}),
    "text": (lambda: saved("a.csv", "a,b\n1,2\n"), {}),
    "folder": (lambda: made("photos/"), {"names": ["dog", "cat"]}),
    "numpy": (arrays, {"per_file": True, "arrays": ["x"]}),
    "idx": (lambda: saved("a-images-idx3-ubyte", IDX), {}),
    "coco": (coco, {"images": "pictures"}),
    "megatron": (lambda: made("web_text_document"), {}),
    "raw": (lambda: saved("a.bin", bytes(range(40))), {"dtype": "uint16", "row_length": 6}),
    "tfrecord": (tfrecord, {}),
    "webdataset": (lambda: made("shards/"), {}),
    **{format: (records(format), {}) for format in ("recordio", "lmdb", "mindrecord", "mds")},
}


@pytest.mark.filterwarnings("ignore:arrowfeed. skipped")
@pytest.mark.parametrize("name", SOURCES)
def test_sources_by_relative_paths(name):
    source, options = SOURCES[name]
    dataset = af.open(source(), format=name.split()[0], **options).shuffle(1).limit(4)
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    round_trip(dataset)


def test_no_format_or_option_of_open_is_missing():
    given = {name for _, options in SOURCES.values() for name in options}
    assert options_of(af.open) - given == {"source", "format", "storage_options"}
    with pytest.raises(af.InvalidError) as raised:
        af.open("a", format="unknown")
    assert set(re.findall(r'"(\w+)"', str(raised.value))) - {"unknown"} == {name.split()[0] for name in SOURCES}


@pytest.mark.parametrize("folder", ["[a] *", "données 中"])
def test_a_folder_with_an_odd_name(folder):
    os.mkdir(folder)
    os.chdir(folder)
    round_trip(af.open(write(Path("a.parquet"), {"id": [1, 2]})))
    round_trip(af.open("*.parquet"))


def test_a_source_is_read_as_it_is_now():
    af.open(write(Path("a.parquet"), {"id": [1, 2]})).filter("id > 1").save_plan("plan.json")
    before = af.load_plan("plan.json")
    state, pickled = before.batch(1).loader().state_dict(), pickle.dumps(before)
    os.remove("a.parquet")
    with pytest.raises(af.NotFoundError, match=r"a\.parquet"):
        af.load_plan("plan.json")
    write(Path("a.parquet"), {"id": [1, 2, 3]})
    assert af.load_plan("plan.json")["id"].to_pylist() == [2, 3]
    with pytest.raises(af.InvalidError):
        af.load_plan("plan.json").batch(1).loader().load_state_dict(state)
    with pytest.raises(af.DataError, match="changed"):
        pickle.loads(pickled)
    os.remove("a.parquet")
    write(Path("a.parquet"), {"key": [1]})
    with pytest.raises(af.ColumnError, match="id"):
        af.load_plan("plan.json")


def test_classes_keep_their_numbers_when_the_source_changes():
    af.open(write(Path("a.parquet"), {"kind": ["dog", "cat"]})).encode_labels("kind").save_plan("plan.json")
    os.remove("a.parquet")
    write(Path("a.parquet"), {"kind": ["dog"]})
    assert af.load_plan("plan.json")["kind"].to_pylist() == [1]


def test_a_loaded_plan_pickles_without_its_file(tokenizer):
    source = af.open(write(Path("a.parquet"), cases.table("plain")))
    dataset = source.map(ids=af.text.tokenize("text", tokenizer), draw=af.random.uniform()).shuffle(1)
    loaded = round_trip(dataset, deleting=tokenizer)
    os.remove("plan.json")
    twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(loaded))))
    assert_same(twice, dataset)
    assert_same(pickle.loads(pickle.dumps(twice.limit(2))), dataset.limit(2))


def test_another_process_gives_the_same_draws_and_state():
    dataset = rows("image").map(result=af.image.decode("file").random_crop(3)).select("result").shuffle(1).batch(2)
    dataset.save_plan("plan.json")
    script = """
        import json, arrowfeed as af
        loader = af.load_plan("plan.json").loader()
        print(json.dumps([loader.batch_at(0, 1)["result"].tolist(), loader.state_dict()]))
    """
    loader = dataset.loader()
    assert json.loads(run(script).stdout) == [loader.batch_at(0, 1)["result"].tolist(), loader.state_dict()]


FUNCTIONS = {
    "map": lambda dataset: dataset.map(lambda row: {"y": 1}),
    "batched": lambda dataset: dataset.map(lambda batch: batch, batched=True),
    "filter": lambda dataset: dataset.filter(lambda row: True),
    "flat_map": lambda dataset: dataset.flat_map(lambda row: [row]),
    "cached": lambda dataset: dataset.map(lambda row: {"y": 1}).cache(),
    "queried": lambda dataset: af.sql("select id from t", t=dataset.filter(lambda row: True)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_python_function_is_refused_and_the_old_file_stays(name):
    Path("plan.json").write_text("old")
    with pytest.raises(af.InvalidError, match="of your own"):
        FUNCTIONS[name](rows().select("id")).shuffle(1).save_plan("plan.json")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("plan.json", "old")]


def edited(dataset, old, new):
    dataset.save_plan("plan.json")
    text = Path("plan.json").read_text()
    assert old in text
    return saved("plan.json", text.replace(old, new))


class Touches:
    def __reduce__(self):
        return open, ("touched", "w")


def test_loading_runs_no_code_and_writes_nothing():
    for protocol in (0, pickle.HIGHEST_PROTOCOL):
        with pytest.raises(af.DataError):
            af.load_plan(saved("plan.json", pickle.dumps(Touches(), protocol)))
    for dataset, old, new in [
        (rows().map(y="sqrt(x)"), '"sqrt"', '"os.system"'),
        (rows().limit(1), '{"limit":1}', '{"code":"open(1)"}'),
        (af.sql("select 1"), "select 1", "copy (select 1) to 'touched' stored as csv"),
    ]:
        with pytest.raises((af.DataError, af.InvalidError)):
            af.load_plan(edited(dataset, old, new))
    assert os.listdir() == ["plan.json"]


def test_storage_options_are_not_saved_but_asked_for(s3):
    s3.upload(write(Path("a.parquet"), {"id": [1, 2, 3]}))
    dataset = af.open(f"s3://{s3.bucket}/a.parquet", storage_options=s3.options).shuffle(1)
    dataset.save_plan("plan.json")
    assert SECRET not in Path("plan.json").read_text()
    assert s3.endpoint not in Path("plan.json").read_text()
    with pytest.raises(af.InvalidError, match="secret_access_key"):
        af.load_plan("plan.json")
    loaded = af.load_plan("plan.json", storage_options=s3.options)
    assert_same(loaded, dataset)
    assert_same(pickle.loads(pickle.dumps(loaded)), dataset)


def test_a_url_is_saved_unless_it_has_a_query(no_credentials):
    write(Path("a.parquet"), {"id": [1, 2, 3]})
    with Web(Path.cwd()) as web:
        round_trip(af.open(f"{web.endpoint}/a.parquet"))
        signed = af.open(f"{web.endpoint}/a.parquet?signature=hidden")
        with pytest.raises(af.InvalidError, match="secret") as raised:
            signed.save_plan("signed.json")
    assert "hidden" not in str(raised.value)
    assert not Path("signed.json").exists()


def test_a_missing_file_or_folder_is_named():
    with pytest.raises(af.NotFoundError, match=r"absent\.json"):
        af.load_plan("absent.json")
    with pytest.raises(af.Error, match="folder"):
        af.load_plan(Path(saved("folder/a", "")).parent)


def test_a_later_version_and_the_other_kind_of_file_are_refused():
    with pytest.raises(af.InvalidError, match="version 3; upgrade"):
        af.load_plan(edited(rows(), '"version":2', '"version":3,"new":[]'))
    with pytest.raises(af.DataError, match="later arrowfeed"):
        af.load_plan(edited(rows().limit(1), '"limit"', '"new_verb"'))
    with pytest.raises(af.InvalidError, match="compiled function"):
        af.load_plan(STORED / "compiled-v1.json")
    with pytest.raises(af.InvalidError, match="load_plan"):
        af.load_compiled(STORED / "plan-v1.json")


@pytest.mark.parametrize(("load", "name"), [(af.load_plan, "plan-v1.json"), (af.load_compiled, "compiled-v1.json")])
def test_cut_and_foreign_files_are_refused(load, name):
    whole = (STORED / name).read_bytes().rstrip()
    foreign = [b"{}", b"[]", b"null", b"[" * 100_000, b'{"format":"other","version":1}', b"PAR1\xff\0", whole * 2]
    for content in [*foreign, whole[:-1], *(whole[:end] for end in range(0, len(whole), len(whole) // 20))]:
        with pytest.raises(af.DataError, match=r"bad\.json") as raised:
            load(saved("bad.json", content))
        assert len(str(raised.value)) < 500


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(encoding):
    dataset = rows().map(sign=lit("é"), draw=af.random.uniform())
    dataset.save_plan("plan.json")
    text = json.dumps(json.loads(Path("plan.json").read_bytes()), indent=2, sort_keys=True, ensure_ascii=False)
    assert_same(af.load_plan(saved("plan.json", text.replace("\n", "\r\n").encode(encoding))), dataset)


def test_a_chain_of_verbs_is_saved_up_to_its_limit():
    dataset = af.from_dict({"id": [1, 2]})
    for _ in range(9_999):
        dataset = dataset.select("id")
    dataset.save_plan("plan.json")
    assert list(af.load_plan("plan.json")) == list(pickle.loads(pickle.dumps(dataset))) == [{"id": 1}, {"id": 2}]
    with pytest.raises(af.InvalidError, match="10,000 verbs"):
        dataset.select("id")


SWEEP = """
    import json, random, resource, sys, warnings
    from pathlib import Path
    sys.path.insert(0, sys.argv[1])
    import arrowfeed as af, mutation_support, plan_support

    VALUES = [0, 1, 2, 7, -1, 0.5, 1e300, 2**31, 2**64 - 1, None, True, "", "id", [], {}, [0], [[]], {"node": 0}]

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    def damaged(content, draws):
        if draws.random() < 0.25:
            return mutation_support.mutated(content, draws)
        document = json.loads(content)
        parent, key = draws.choice(list(places(document)))
        parent[key] = draws.choice(VALUES[:9] if type(parent[key]) in (int, float) else VALUES)
        return json.dumps(document).encode()

    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (mutation_support.MOST_MEMORY,) * 2)
    for name in sys.argv[2:]:
        content, draws = Path(name).read_bytes(), random.Random(name)
        for number in range(max(mutation_support.COUNT // 12, 1)):
            Path("damaged.json").write_bytes(damaged(content, draws))
            print(name, number, file=sys.stderr, flush=True)
            try:
                if name.startswith("compiled"):
                    af.load_compiled("damaged.json")({"text": ["at noon", ""]})
                else:
                    next(iter(plan_support.loader_of(af.load_plan("damaged.json"))), None)
            except af.Error as error:
                assert not isinstance(error, af.InternalError), error
"""


@linux_only
@pytest.mark.filterwarnings("ignore:arrowfeed. skipped")
def test_seeded_damage_gives_a_result_or_an_error_of_ours(tokenizer):
    from formats.test_mutations import FRUGAL

    datasets = {f"verb {name}": make() for name, make in VERBS.items()}
    for family, calls in cases.operators(tokenizer).items():
        datasets |= {f"{family} {nth}": mapped(family, [called(*call)]) for nth, call in enumerate(calls)}
    for family in ("image", "audio", "volume"):
        steps = set(STEPS[family]) - {"whisper_features"}
        datasets |= {f"{family} {step}": mapped(family, [cases.chain(family, step)]) for step in sorted(steps)}
    for name, dataset in datasets.items():
        dataset.save_plan(name)
    compiled = [shutil.copy(STORED / "compiled-v1.json", f"compiled {nth}") for nth in range(12)]
    errors = run(SWEEP, Path(__file__).parents[1], *datasets, *compiled, **FRUGAL).stderr
    assert [line for line in errors.splitlines() if "panicked at" in line and "/registry/" not in line] == []


def test_steps_that_double_each_other_are_refused(tmp_path):
    af.from_dict({"id": [1]}).save_plan(tmp_path / "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    plan["steps"] += [{"verb": "concat", "inputs": [nth, nth]} for nth in range(60)]
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(af.DataError, match="over a million times"):
        af.load_plan(tmp_path / "plan.json")
