"""Every verb, step and kind of expression with its options, for the tests of plans and compiled functions."""

import datetime
import decimal
import functools
import io
import json
import wave

import arrowfeed as af
import numpy as np
import PIL.Image
import pyarrow as pa
from arrowfeed import col, lit

WORDS = [
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "<end>",
    "user",
    "assistant",
    "the",
    "ferry",
    "leaves",
    "at",
    "noon",
    "##s",
]
TEXTS = ["the ferry leaves at noon", "ferrys at noon", "The gulls", "noon"]
TEMPLATE = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} <end> {% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant {% endif %}"


def write_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordPiece({word: nth for nth, word in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.add_special_tokens(WORDS[:5])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"chat_template": TEMPLATE, "mask_token": "[MASK]", "eos_token": "<end>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def noise(*shape, most=256):
    return np.random.default_rng(shape).integers(0, most, shape, np.uint8)


def turned_png(pixels):
    exif = PIL.Image.Exif()
    exif[274] = 6
    return written(PIL.Image.fromarray(pixels).save, "PNG", exif=exif)


def write_wav(file, samples):
    with wave.open(file, "wb") as sound:
        sound.setparams((2, 1, 8000, 0, "NONE", ""))
        sound.writeframes(samples.tobytes())


def plain():
    turns = [[{"role": role, "content": text} for role in ("user", "assistant") * 2] for text in TEXTS]
    return {
        "id": [0, 1, 2, 3],
        "n": [3, None, -7, 3],
        "x": [0.1, 2.5, 1 / 3, 4.0],
        "ok": [True, False, None, True],
        "text": TEXTS,
        "lang": ["en", "de", "en", "de"],
        "ids": pa.array([[3, 1, 2], [4], [5, 5], [6, 7, 8, 9]], pa.list_(pa.int32())),
        "pair": [{"a": nth, "b": "xy"[nth % 2]} for nth in range(4)],
        "at": [datetime.datetime(2024, 1 + 3 * nth, 28, 5 * nth, 7, 9, 1234) for nth in range(4)],
        "messages": turns,
        "tools": ["[]"] * 4,
    }


def pictures():
    return {
        "file": [turned_png(pixels) for pixels in noise(2, 10, 12, 3)],
        "pixels": noise(2, 10, 12, 3),
        "mask": noise(2, 10, 12, most=3),
        "boxes": [[[1.0, 2.0, 7.0, 6.0], [3.0, 1.0, 5.0, 8.0]]] * 2,
        "kinds": [[4, 5]] * 2,
        "label": [0, 2],
        "amount": [0.5, 1.5],
    }


def sounds():
    return {
        "file": [written(write_wav, samples) for samples in noise(2, 300, 2)],
        "samples": (noise(2, 300) / 128 - 1).astype(np.float32),
        "echo": (noise(2, 8) / 256).astype(np.float32),
        "features": noise(2, 6, 9).astype(np.float32),
    }


def scans():
    volumes, masks = noise(2, 3, 4, 5), noise(2, 3, 4, 5, most=2)
    files = [written(np.savez, ct=volume, mask=mask) for volume, mask in zip(volumes, masks, strict=True)]
    return {"file": files, "ct": volumes, "mask": masks}


def clips():
    from video_support import MPEG4, filmed

    return {"file": [filmed("avi", **MPEG4, count=6, height=16, width=16)] * 2, "frames": noise(2, 2, 6, 8, 3)}


@functools.cache
def table(name):
    columns = {"plain": plain, "image": pictures, "audio": sounds, "volume": scans, "video": clips}[name]()
    return af.from_dict(columns).to_arrow()


def rows(name="plain"):
    return af.from_arrow(table(name))


P = {"p": 0.9}
WARP = {"interpolation": "bilinear", "fill": 9, **P}
CORNERS = [[0, 0], [11, 0], [11, 9], [0, 9]]
FRAMES = {"n_fft": 64, "win_length": 48, "hop_length": 20, "power": 1.0, "window": "hamming", "center": False}

# Each step with every option, at a value other than its default.
STEPS = {
    "image": {
        "affine": {"angle": 20, "translate": [1, 2], "scale": 1.2, "shear": [5, 3], **WARP},
        "auto_augment": {"policy": "svhn", **WARP},
        "autocontrast": P,
        "brightness": {"factor": col("amount"), **P},
        "center_crop": {"size": [4, 6], **P},
        "color_jitter": {"brightness": 0.3, "contrast": [0.5, 0.7], "saturation": 0.2, "hue": 0.1, **P},
        "contrast": {"factor": 0.1 + 0.2, **P},
        "crop": {"top": 1, "left": 2, "height": 5, "width": 6, **P},
        "encode_jpeg": {"quality": 40},
        "encode_png": {},
        "equalize": P,
        "gaussian_blur": {"kernel_size": [3, 5], "sigma": [0.5, 1.5], **P},
        "gaussian_noise": {"mean": 0.1, "sigma": 0.05, **P},
        "grayscale": {"num_output_channels": 3, **P},
        "horizontal_flip": P,
        "hue": {"factor": -0.2, **P},
        "invert": P,
        "normalize": {"mean": [0.485, 0.456, 0.406], "std": [0.2, 0.3, 0.4], "layout": "HWC", "dtype": "float16"},
        "pad": {"padding": [1, 2, 3, 0], "fill": [1, 2, 3], "padding_mode": "reflect", **P},
        "perspective": {
            "startpoints": CORNERS,
            "endpoints": [[1, 1], *CORNERS[1:]],
            **WARP,
            "interpolation": "nearest",
        },
        "posterize": {"bits": 3, **P},
        "rand_augment": {"num_ops": 3, "magnitude": 5, "num_magnitude_bins": 11, **WARP},
        "random_affine": {"degrees": 30, "translate": [0.1, 0.2], "scale": [0.8, 1.2], "shear": 10, **WARP},
        "random_crop": {"size": 14, "padding": 1, "pad_if_needed": True, "fill": 7, "padding_mode": "edge", **P},
        "random_erasing": {"scale": [0.1, 0.2], "ratio": [0.5, 2], "value": "random", **P},
        "random_flip": P,
        "random_grayscale": P,
        "random_iou_crop": {"min_scale": 0.5, "max_scale": 0.9, "min_aspect_ratio": 0.7, "max_aspect_ratio": 1.5}
        | {"sampler_options": [0.1, 0.2], "trials": 9, **P},
        "random_perspective": {"distortion_scale": 0.3, **WARP, "interpolation": "nearest"},
        "random_resized_crop": {"size": 6, "scale": [0.3, 0.8], "ratio": [0.5, 2], "interpolation": "bicubic", **P},
        "random_rotation": {"degrees": [10, 50], "expand": True, **WARP},
        "random_vertical_flip": P,
        "random_zoom_out": {"fill": 5, "side_range": [1.2, 2], **P},
        "resize": {"size": 7, "max_size": 8, "interpolation": "bicubic", **P},
        "rotate": {"angle": 33, "expand": True, **WARP},
        "saturation": {"factor": 1.7, **P},
        "sharpness": {"factor": 2, **P},
        "solarize": {"threshold": 100, **P},
        "trivial_augment": {"num_magnitude_bins": 11, **WARP},
        "vertical_flip": P,
    },
    "audio": {
        "add_noise": {"snr": 10, "noise": col("echo"), **P},
        "decibels": {"top_db": 5},
        "dither": {"amount": 0.01, **P},
        "downmix": {},
        "gain": {"db": -3, **P},
        "log": {"offset": 0.5},
        "mel": {"n_mels": 4, "f_min": 50, "f_max": 3000, "norm": "slaney", "mel_scale": "slaney", **FRAMES},
        "mfcc": {"n_mfcc": 3, "log_mels": True, "n_mels": 5, **FRAMES},
        "normalize": {"mode": "rms", "level": 0.2, **P},
        "pad_or_trim": {"length": 320, "fill": 0.25},
        "pitch_shift": {"n_steps": 6, "bins_per_octave": 6, "n_fft": 64, **P},
        "preemphasis": {"coeff": 0.5, **P},
        "random_crop": {"length": 100, "fill": 0.25},
        "resample": {"rate": 4000, "lowpass_filter_width": 4, "rolloff": 0.9},
        "reverb": {"impulse_response": col("echo"), **P},
        "spec_augment": {"n_time_masks": 1, "time_mask_param": 4, "n_freq_masks": 3, "freq_mask_param": 2}
        | {"max_time_share": 0.5, "zero_masking": True, **P},
        "spectrogram": {**FRAMES, "normalized": True, "center": True, "pad_mode": "constant"},
        "speed": {"factor": 1.25, **P},
        "time_stretch": {"factor": 0.8, "n_fft": 64, **P},
        "trim_silence": {"top_db": 1, "frame_length": 32, "hop_length": 8, **P},
        "whisper_features": {"n_mels": 128},
    },
    "volume": {
        "cast": {"dtype": "int16"},
        "center_crop": {"size": [2, 6], "axes": [0, 1], "fill": 3, **P},
        "clip": {"min": 50, "max": 200, **P},
        "crop": {"start": [1, 2], "size": [3, 2], "axes": [0, 2], "fill": 3, **P},
        "flip": {"axes": [0, -1], **P},
        "normalize": {"mean": 100, "std": 7, "nonzero": True},
        "pad": {"padding": [[1, 0], [2, 1]], "axes": [0, 2], "fill": 3, "mode": "edge", **P},
        "random_crop": {"size": [2, 6], "axes": [0, 1], "fill": 3, "foreground": 0.5, **P},
        "random_flip": {"axes": [1, 2], **P},
        "resize": {"size": [2, 3], "axes": [0, 2], "interpolation": "linear", "antialias": True, **P},
        "transpose": {"axes": [2, 0, 1]},
    },
}
LAST_IMAGE_STEPS = ("encode_jpeg", "encode_png", "random_iou_crop")
STEPS["video"] = {step: options for step, options in STEPS["image"].items() if step not in LAST_IMAGE_STEPS}


def start(family, step):
    """The operator that a step follows: its name, its column and its options."""
    if family == "audio" and step in ("decibels", "log", "spec_augment"):
        return "from_array", "features", {"features": True}
    if step == "whisper_features":
        return "from_array", "samples", {"rate": 16_000}
    if step == "random_iou_crop":
        return "decode", "file", {"boxes": col("boxes")}
    return {
        "image": ("decode", "file", {}),
        "audio": ("decode", "file", {"mono": step != "downmix"}),
        "volume": ("from_array", "ct", {"labels": col("mask")}),
        "video": ("from_array", "frames", {}),
    }[family]


def chain(family, step):
    name, column, first = start(family, step)
    options = STEPS[family][step] | ({"factor": 0.5} if (family, step) == ("video", "brightness") else {})
    return getattr(getattr(getattr(af, family), name)(column, **first), step)(**options)


def in_sql(function, first, options):
    def text(value):
        return repr(value).removeprefix("col(")[1:-2] if isinstance(value, af.Expr) else repr(value)

    return f"{function}({', '.join([first, *(f'{name} => {text(value)}' for name, value in options.items())])})"


def sql_chain(family, step):
    name, column, first = start(family, step)
    return in_sql(f"{family}_{step}", in_sql(f"{family}_{name}", column, first), STEPS[family][step])


def operators(tokenizer):
    """For each table, calls of the functions that start an expression, as the name, arguments and options."""
    boxes = {"boxes": "boxes", "box_format": "xywh", "per_box": ["kinds"], "masks": "mask"}
    windows = {"pair": "lang", "max_length": 7, "truncation": "only_first", "stride": 1, "offsets": True}
    chat = {"template": f"the {TEMPLATE}", "tools": "tools", "train_on": "last", "max_length": 28}
    volume = {"ndim": 3, "dtype": "int32", "key": "ct", "labels": "file", "labels_key": "mask", "max_bytes": 9999}
    return {
        "plain": [
            ("text.tokenize", ["text", tokenizer], {}),
            ("text.tokenize", ["text", tokenizer], {"special_tokens": False, "append": "<end>", "max_length": 3}),
            ("text.encode", ["text", tokenizer], {}),
            ("text.encode", ["text", tokenizer], windows),
            ("text.chat", ["messages", tokenizer], {}),
            ("text.chat", ["messages", tokenizer], chat),
            ("text.mask_tokens", [af.text.tokenize("text", tokenizer), tokenizer], {"probability": 0.6}),
            ("text.mask_tokens", [af.text.tokenize("text", tokenizer), tokenizer], {"whole_word": True}),
            ("text.normalize", [af.concat_str(col("text"), lit("ﬁé"))], {"form": "NFKD"}),
            ("text.remove_stop_words", ["text"], {}),
            ("text.remove_stop_words", ["text"], {"words": ["noon", "ferry"]}),
            ("text.remove_stop_words", ["text"], {"words": []}),
            ("random.uniform", [], {"a": -1, "b": col("x")}),
            ("random.normal", [], {"mean": col("x"), "std": 3}),
            ("random.coin", [], {"p": 0.3}),
            ("random.choice", [["a", "b", "c"]], {"weights": [1, 5, 2]}),
            ("random.choice", [col("ids")], {}),
        ],
        "image": [
            ("image.decode", ["file"], {"mode": "L", "exif": True, "max_pixels": 500}),
            ("image.decode", ["file"], {"device": "cuda"}),
            ("image.decode", ["file"], boxes),
            ("image.from_array", ["pixels"], boxes),
            ("image.info", ["file"], {}),
            ("image.info", ["file"], {"exif": True}),
            ("image.one_hot", ["label", 3], {"smoothing": 0.1}),
        ],
        "audio": [
            ("audio.decode", ["file"], {"rate": 4000, "mono": False, "offset": 0.01, "duration": 0.02}),
            ("audio.decode", ["file"], {"max_samples": 999}),
            ("audio.from_array", ["samples"], {"rate": 8000, "max_samples": 999}),
            ("audio.from_array", ["features"], {"features": True}),
            ("audio.info", ["file"], {}),
        ],
        "volume": [
            ("volume.decode", ["file"], volume),
            ("volume.decode", ["file"], {"key": "ct", "channel_axis": 0}),
            ("volume.from_array", ["ct"], {"labels": "mask", "channel_axis": 0}),
        ],
        "video": [
            ("video.decode", ["file"], {"frames": 2, "stride": 2, "start": "random", "max_pixels": 9999}),
            ("video.decode", ["file"], {"frames": 8, "start": 1, "short": "loop"}),
            ("video.from_array", ["frames"], {}),
            ("video.info", ["file"], {}),
        ],
    }


MIXING = [
    ("image.mixup", ["pixels", "label"], {"num_classes": 3, "alpha": 0.4, "smoothing": 0.1, **P}),
    ("image.cutmix", ["pixels", "label"], {"num_classes": 4, "alpha": 2, "smoothing": 0.1, **P}),
    (
        "image.mixup_or_cutmix",
        ["pixels", "label"],
        {"num_classes": 3, "mixup_alpha": 0.4, "cutmix_alpha": 2, "smoothing": 0.1, **P},
    ),
]


def function(name):
    return functools.reduce(getattr, name.split("."), af)


def called(name, arguments, options):
    return function(name)(*arguments, **options)


# Between them, these have every kind of node.
SQL = [
    *(f"id {sign} 2" for sign in ("=", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%", "&", "|", "^", ">>", "<<")),
    *(f"text {sign} 'the.*'" for sign in ("~", "~*", "!~", "!~*", "||", "similar to", "not similar to")),
    *(f"text {sign} 'the%'" for sign in ("like", "ilike", "not like", "not ilike", "~~", "~~*", "!~~", "!~~*")),
    *(f"ok is {no}{what}" for no in ("", "not ") for what in ("null", "true", "false", "unknown")),
    "not ok and (id > 0 or n is distinct from 3) and n is not distinct from null",
    "-x * 1e-7",
    r"text like 'no\_%' escape '\'",
    "id between 1 and 2 or id not between 0 and 2",
    "lang in ('en', 'fr') and id not in (0, 9)",
    "case lang when 'en' then 1 when 'fr' then 2 end",
    "case when id > 1 then x else -1.5 end",
    "cast(x as float) + try_cast(text as int)",
    "ids @> [5] or [4] <@ ids",
    "ids[1] + pair['a'] + pair.a",
    "ids[1:2]",
    "named_struct('k', id, 'v', [x, 1])",
    "coalesce(n, length(text), length(ids))",
    "at + interval '1 month 2 days' > timestamp '2024-06-01 00:00:00'",
    "extract(year from at)",
    "substring(text from 2 for 3) || trim(both 'e' from lang) || position('e' in text)",
    "arrow_cast(id, 'UInt8')",
    "X'00ff'",
    "18446744073709551615",
]

LITERALS = [True, -(2**63), 0.1 + 0.2, 5e-324, -0.0, float("nan"), float("-inf"), 'é"\\\n\0𝄞', b"\xff", [1, None]]
LITERALS += [np.float32(0.1), np.uint8(7), decimal.Decimal("1.50"), datetime.date(2024, 2, 29)]
LITERALS += [datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc), datetime.timedelta(seconds=1.5)]

AGGREGATES = [
    "count(*)",
    "count(distinct n)",
    "sum(id) filter (where ok)",
    "array_agg(id order by x desc nulls first)",
    "last_value(n order by id) ignore nulls",
    "string_agg(text, '|')",
]


def tokens():
    return rows().select("ids").rename(ids="input_ids")


def other():
    return af.from_dict({"key": [1, 2, 9], "lang": ["x", "y", "z"]})


# The key starts with the verb.
VERBS = {
    "filter": lambda: rows().filter(col("id") != 1).filter("x > 0.2"),
    "filter skip": lambda: rows().filter("6 / id > 2", on_error="skip"),
    "map": lambda: rows().map(id=col("id") * 2, more="id + 1", one=1),
    "select": lambda: rows().select("x", "id"),
    "drop": lambda: rows().drop("x", "messages"),
    "rename": lambda: rows().rename({"id": "A.b", "x": "id"}).map(c=col("A.b") + 1),
    "cast": lambda: rows().cast({"id": "int8", "lang": pa.dictionary(pa.int8(), pa.string())}, x="float32"),
    "unnest": lambda: rows().unnest("pair", prefix="own_"),
    "encode_labels": lambda: rows().encode_labels("lang"),
    "encode_labels names": lambda: rows().encode_labels("lang", names=["fr", "en", "de"]),
    "shuffle": lambda: rows().shuffle(2**63 + 1),
    "shuffle window": lambda: rows().shuffle(3, window="1kB"),
    "limit": lambda: rows().shuffle(1).limit(3),
    "skip": lambda: rows().shuffle(1).skip(1),
    "gather": lambda: rows().gather([3, 0, 0, -2]),
    "repeat": lambda: rows().shuffle(1).repeat(3),
    "shard": lambda: rows().shard(index=1, count=2),
    "split": lambda: rows().repeat(3).split([0.1, 0.7, 0.2], seed=4)[1],
    "split stratify": lambda: af.concat(rows().split([0.5, 0.5], seed=4, stratify="lang")[::-1]),
    "sample": lambda: rows().sample(3, seed=5),
    "sample weights": lambda: rows().sample(9, weights=col("x") + 1, replace=True),
    "sort": lambda: rows().sort("n", -col("x"), descending=[True, False]),
    "distinct": lambda: rows().select("lang").distinct(),
    "distinct on": lambda: rows().distinct(["n"]),
    **{
        f"join {how}": lambda how=how: rows().select("id", "lang").join(other(), "id", right_on="key", how=how)
        for how in ("inner", "left", "right", "full", "semi", "anti")
    },
    "group_by": lambda: rows().group_by("lang").agg(**{f"a{nth}": text for nth, text in enumerate(AGGREGATES)}),
    "group_by expression": lambda: rows().group_by(odd=col("id") % 2).len(),
    "group_by nothing": lambda: rows().group_by().agg(col("x").max() - col("x").min(), n=af.len()),
    "describe": lambda: rows().select("n", "x", "text").describe(),
    "explode": lambda: rows().explode("ids"),
    "pack": lambda: tokens().shuffle(1).pack(3, shift=True),
    "pack fit": lambda: tokens().pack(3, mode="fit", pad_id=11, overflow="truncate"),
    "pack drop": lambda: tokens().pack(3, mode="fit", overflow="drop"),
    "pack counts": lambda: tokens().map(count="length(input_ids)").pack(3, counts="count"),
    "batch": lambda: rows().select("id").batch(3, drop_last=True),
    "batch pad": lambda: tokens().batch(3, pad={"input_ids": -1}, pad_to=6, pad_side="left"),
    "batch masks": lambda: tokens().batch(
        3, pad={"input_ids": 0}, pad_multiple=8, masks={"real": "input_ids"}, lengths={"count": "input_ids"}
    ),
    "checked cast": lambda: rows().map(y=af.col("id").cast("int8")),
    "batch infinity": lambda: rows().map(y="cast(ids as float[])").select("y").batch(2, pad={"y": float("-inf")}),
    "batch flatten": lambda: tokens().batch(2, flatten=True),
    "batch_by_tokens": lambda: (
        tokens()
        .shuffle(1)
        .batch_by_tokens(
            "input_ids",
            8,
            max_size=2,
            pad={"input_ids": 1},
            pad_multiple=2,
            pad_side="left",
            masks={"real": "input_ids"},
            lengths={"count": "input_ids"},
        )
    ),
    "batch_by_tokens flatten": lambda: tokens().batch_by_tokens("input_ids", 5, flatten=True),
    "to_device": lambda: rows().select("id").batch(2).to_device("cpu", preload=True, ahead=3),
    "cache": lambda: rows().map(y="x * 2").shuffle(1).cache(),
    "cache skip": lambda: rows().map(y="6 / id").cache(key="sixths", on_error="skip"),
    "concat": lambda: af.concat([rows().shuffle(1), rows().limit(1)]),
    "mix": lambda: af.mix([rows().shuffle(1), rows().skip(2)], [1 / 3, 0.1], rows=11),
    "mix all": lambda: af.mix([rows(), rows()], [1, 2]),
    "sql": lambda: af.sql("select id, B.lang from a join B on id = key order by 1 desc", a=rows(), B=other()),
    "sql alone": lambda: af.sql("select * from range(3)"),
    "from_iter": lambda: af.from_iter(({"id": nth} for nth in range(3)), types={"id": "int8"}),
    "from_dict": lambda: af.from_dict({"pixels": [noise(2, 3), noise(1, 4)], "nothing": [None, None]}),
    "from_arrow": lambda: af.from_arrow(table("plain").slice(1, 2).replace_schema_metadata({"by": "us"})),
    "from_arrow empty": lambda: af.from_arrow(table("plain").slice(0, 0)),
}


def loader_of(dataset, **options):
    """Of Arrow batches, whether or not the dataset has been batched."""
    try:
        batches = dataset.batch(3)
    except af.InvalidError:
        batches = dataset
    return batches.loader("arrow", rank=0, world_size=1, threads=1, **options)


def summary(value):
    """A value as JSON. A long list of numbers becomes its length and two means, one of which tells their order."""
    if isinstance(value, dict):
        return {name: summary(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        if len(value) > 16 and all(isinstance(item, int | float) for item in value):
            means = np.average(value), np.average(value, weights=np.arange(len(value)) % 7)
            return {"length": len(value), "means": [round(float(mean), 6) for mean in means]}
        return [summary(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | str | None) else str(value)


def two_epochs(dataset):
    loader = loader_of(dataset)
    return [[summary(row) for batch in loader for row in batch.to_pylist()] for _ in range(2)]


def noted_columns():
    """Columns with each kind of note that operators put in a field's metadata."""
    samples, pictures = af.audio.from_array("samples", rate=8000), af.image.decode("file", boxes="boxes")
    sounds = {"samples": samples, "spectrogram": samples.spectrogram(16), "mel": samples.mel(4, n_fft=64)}
    sounds |= {"log": sounds["spectrogram"].log(), "log_mel": sounds["mel"].log(), "mfcc": sounds["mel"].mfcc(2)}
    both = af.from_arrow(table("image").append_column("samples", table("audio")["samples"]))
    normalized = af.image.from_array("pixels").normalize(0.5, 0.25, dtype="bfloat16")
    return both.map(**sounds, normalized=normalized, sample=pictures).select(*sounds, "normalized", "sample")
