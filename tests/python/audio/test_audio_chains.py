"""Where sounds come from, and what becomes of a chain's column: SQL, rows, files, caches and pickles."""

import pickle

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from audio_support import RATE, applied, assert_close, computed, copies, decoded, encoded, files, sound, start
from image_support import assert_equal_rows, save

LENGTHS = [900, 2100, 1500]


def clips():
    return files(*(encoded(sound(length, 2, seed=length), "FLAC") for length in LENGTHS))


def samples(**options):
    return af.audio.decode("audio", rate=8000, **options)


SAMPLES = "audio_decode(audio, rate => 8000)"
SQL = {
    "audio_decode(audio, 8000, false, 0.01, 0.02)": lambda: samples(mono=False, offset=0.01, duration=0.02),
    "audio_downmix(audio_decode(audio, 8000, mono => false))": lambda: samples(mono=False).downmix(),
    "audio_resample({}, 4000, rolloff => 0.9)": lambda: samples().resample(4000, rolloff=0.9),
    "audio_speed({}, 1.1)": lambda: samples().speed(1.1),
    "audio_time_stretch({}, 0.9, n_fft => 128)": lambda: samples().time_stretch(0.9, n_fft=128),
    "audio_pitch_shift({}, -2)": lambda: samples().pitch_shift(-2),
    "audio_gain({}, random_uniform(-6, 6), p => 0.7)": lambda: samples().gain(af.random.uniform(-6, 6), p=0.7),
    "audio_add_noise({}, 10)": lambda: samples().add_noise(10),
    "audio_add_noise({0}, 10, {0})": lambda: samples().add_noise(10, samples()),
    "audio_reverb({}, make_array(0.5, 1.0, 0.25))": lambda: samples().reverb([0.5, 1.0, 0.25]),
    "audio_trim_silence({}, 3, 64, 16)": lambda: samples().trim_silence(3, frame_length=64, hop_length=16),
    "audio_dither(audio_preemphasis({}))": lambda: samples().preemphasis().dither(),
    "audio_pad_or_trim(audio_random_crop({}, 99), 120, 1)": lambda: samples().random_crop(99).pad_or_trim(120, fill=1),
    "audio_normalize({}, 'rms')": lambda: samples().normalize("rms"),
    "audio_log(audio_spectrogram({}, 64, window => 'hamming'))": lambda: (
        samples().spectrogram(64, window="hamming").log()
    ),
    "audio_spec_augment(audio_decibels(audio_mel({}, 20), 40), 1, 3)": lambda: (
        samples().mel(20).decibels(40).spec_augment(1, 3)
    ),
    "audio_mfcc({}, 13, n_mels => 20)": lambda: samples().mfcc(13, n_mels=20),
    "audio_whisper_features({}, 128)": lambda: samples().whisper_features(128),
}


@pytest.mark.parametrize("text", SQL)
def test_sql_equals_python(text):
    assert_equal_rows(computed(clips(), text.format(SAMPLES)), computed(clips(), SQL[text]()))


def test_a_query_filters_by_the_header_and_starts_from_arrays():
    query = "select audio_info(audio)['samples'] as n from clips where audio_info(audio)['duration'] > 0.06 order by n"
    assert af.sql(query, clips=clips())["n"].to_pylist() == [1500, 2100]
    rows = copies(sound(900))
    assert_equal_rows(computed(rows, "audio_mel(audio_from_array(x, 16000), 9)"), computed(rows, start().mel(9)))


def test_a_folder_gives_labels_and_the_content_tells_the_format(tmp_path):
    contents = {"no/a.mp3": encoded(sound(700), "FLAC"), "no/b.WAV": encoded(sound(300), "OGG")}
    contents |= {"yes/c.opus": encoded(sound(500))}
    for name, content in contents.items():
        save(tmp_path / name, content)
    rows = af.open(tmp_path).map(info=af.audio.info("audio"))
    assert rows.label_names("label") == ["no", "yes"]
    assert [(row["label"], row["info"]["format"]) for row in rows] == [(0, "flac"), (0, "vorbis"), (1, "wav")]
    assert_equal_rows(computed(rows, af.audio.decode("audio")), [decoded(each, True) for each in contents.values()])
    by_length = rows.map(seconds=af.audio.info("audio").struct["duration"]).sort("seconds")
    assert [row["info"]["samples"] for row in by_length] == [300, 500, 700]


def test_a_folder_with_transcripts(tmp_path):
    save(tmp_path / "clips/a.wav", encoded(sound(100)))
    save(tmp_path / "metadata.csv", b"file_name,text\nclips/a.wav,hello\n")
    [row] = af.open(tmp_path).map(x=af.audio.decode("audio"))
    assert (row["text"], len(row["x"])) == ("hello", 100)


def test_the_audio_columns_of_hugging_face(tmp_path):
    import datasets

    first, second = encoded(sound(500), "FLAC"), encoded(sound(800), "OGG")
    stored = [{"bytes": first, "path": "a.flac"}, {"bytes": None, "path": str(save(tmp_path / "b.ogg", second))}, None]
    stored.append({"bytes": b"", "path": "empty.mp3"})
    features = datasets.Features({"audio": datasets.Audio(decode=False)})
    theirs = datasets.Dataset(pa.Table.from_pydict({"audio": stored}, features.arrow_schema))
    theirs.to_parquet(tmp_path / "train.parquet")
    for rows in (af.open(tmp_path / "train.parquet"), af.from_arrow(theirs)):
        rows = rows.map(x=af.audio.decode("audio"), info=af.audio.info("audio"))
        assert [row["x"] for row in rows.limit(3)] == [
            decoded(first, True).tolist(),
            decoded(second, True).tolist(),
            None,
        ]
        assert rows[2]["info"] is None
        with pytest.raises(af.DataError, match="row 3.*empty.mp3"):
            rows[3]


def test_decoded_hugging_face_rows_have_their_own_rates():
    x = sound(600)
    rows = af.from_dict({"x": [{"array": x.tolist(), "sampling_rate": rate} for rate in (8000, RATE)]})
    assert_equal_rows(computed(rows, start(None).resample(RATE)), [applied(start(8000).resample(RATE), x), x])
    with pytest.raises(af.DataError, match="rate is 8000, not 16000"):
        computed(rows, start())


def test_int16_is_scaled():
    assert_close(applied(start(), np.int16([-32768, 0, 16384])), [-1, 0, 0.5])


CHAINS = {
    "samples": lambda: samples(),
    "channels": lambda: samples(mono=False),
    "fixed samples": lambda: samples().pad_or_trim(600),
    "features": lambda: samples().mel(9),
    "features of channels": lambda: samples(mono=False).mel(9),
    "fixed features": lambda: samples().pad_or_trim(600).mel(9),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_column_is_the_same_however_it_is_read_or_stored(tmp_path, chain):
    rows, expected = clips().map(x=CHAINS[chain]()).select("x"), computed(clips(), CHAINS[chain]())
    assert_equal_rows([np.float32(rows[row]["x"]) for row in range(3)], expected)
    assert_equal_rows([row["x"].numpy() for row in rows.to_torch()], expected)
    rows.write_parquet(tmp_path / "x.parquet")
    rows.write_arrow(tmp_path / "x.arrow")
    stored = [
        rows.cache(),
        af.from_arrow(rows.to_arrow()),
        af.open(tmp_path / "x.parquet"),
        af.open(tmp_path / "x.arrow"),
    ]
    whole = computed(clips(), CHAINS[chain]().mfcc(5))
    for other in [rows, pickle.loads(pickle.dumps(rows)), *stored]:
        assert_equal_rows(computed(other, af.col("x")), expected)
        # The column knows its rate and what it holds.
        assert_equal_rows(computed(other, start(None).mfcc(5)), whole)


@pytest.mark.parametrize("chain", CHAINS)
def test_a_null_stays_one(chain):
    rows = files(None, encoded(sound(900, 2))).map(x=CHAINS[chain]())
    assert [row["x"] is None for row in rows] == [True, False]


def test_a_pickled_chain_keeps_its_sounds_and_takes_more_steps():
    chain = samples().reverb([sound(20), sound(30, seed=1)])
    assert_equal_rows(computed(clips(), pickle.loads(pickle.dumps(chain)).mel(9)), computed(clips(), chain.mel(9)))


def test_a_cache_misses_when_an_option_changes():
    chains = [
        samples().mel(9),
        samples().mel(9, norm="slaney"),
        samples().mel(9, f_min=50),
        samples(offset=0.01).mel(9),
    ]
    for chain in chains:
        assert_equal_rows(computed(clips().map(x=chain).cache(), af.col("x")), computed(clips(), chain))


def test_sounds_of_two_rates_are_not_combined():
    with pytest.raises(af.InvalidError, match="one rate"):
        af.concat([clips().map(x=samples()), clips().map(x=af.audio.decode("audio", rate=RATE))])


def test_steps_may_follow_a_padded_batch():
    [batch] = clips().map(x=samples()).batch(3, pad={"x": 0}).map(mel=start(None).mel(9))
    assert_close(batch["mel"], [applied(start(8000).mel(9), row) for row in batch["x"]])
