"""Image steps on clips, random starts, SQL, and pictures of videos."""

import json
import pickle

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from image.test_image_preview import thumbnails
from image_support import MEAN, STD, assert_equal_rows, assert_share, by_pillow, computed, save
from plans.test_golden import GOLDEN
from support import write
from video_support import COUNT, H264, by_pyav, decode, filmed, videos

RANDOM = {
    "crop and flip": lambda x: x.random_resized_crop(9).random_flip(),
    "colours": lambda x: x.color_jitter(0.4, 0.4, 0.4, 0.1),
    "policy": lambda x: x.rand_augment(),
    "expression": lambda x: x.rotate(af.random.uniform(-40, 40), p=0.7),
    "erasing": lambda x: x.normalize(MEAN, STD).random_erasing(p=1),
}


@pytest.fixture
def content():
    return filmed(**H264)


def starts(content, rows, epoch=0, **options):
    numbers = {frame.tobytes(): nth for nth, frame in enumerate(by_pyav(content))}
    clips = computed(videos(content, rows), decode(3, stride=14, start="random"), epoch, **options)
    found = np.array([[numbers[frame.tobytes()] for frame in clip] for clip in clips])
    assert (np.diff(found) == 14).all()
    return found[:, 0]


def test_a_random_start_is_any_that_fits(content):
    drawn = starts(content, 200)
    assert set(drawn) == set(range(COUNT - 28))
    assert_share(drawn < 4, 0.5)
    assert starts(content, 20, threads=1).tolist() == drawn[:20].tolist() != starts(content, 20, epoch=1).tolist()


def test_the_draws_are_those_of_earlier_releases(content):
    pinned = json.loads((GOLDEN / "video.json").read_text())
    assert [starts(content, 12, epoch).tolist() for epoch in (0, 1)] == pinned["starts"]


@pytest.mark.parametrize("case", RANDOM)
def test_a_clip_draws_once_and_as_an_image_does(content, case):
    frames = by_pyav(content)[:3]
    clips = computed(videos(content, 6), RANDOM[case](decode(3)))
    for nth, frame in enumerate(frames):
        images = af.from_dict({"image": np.stack([frame] * 6)})
        assert_equal_rows([clip[nth] for clip in clips], computed(images, RANDOM[case](af.image.from_array("image"))))
    assert len({clip.tobytes() for clip in clips}) > 2


def test_normalize_keeps_the_frames_first(content):
    chain = decode(2).center_crop([8, 10]).normalize(MEAN, STD)
    assert videos(content).map(clip=chain).schema.field("clip").type.shape == [2, 3, 8, 10]
    expected = (by_pyav(content)[:2, 12:20, 19:29] / 255 - MEAN) / STD
    np.testing.assert_allclose(computed(videos(content), chain)[0], expected.transpose(0, 3, 1, 2), atol=1e-5)
    turned = af.volume.from_array(chain).transpose([1, 0, 2, 3])
    np.testing.assert_allclose(computed(videos(content), turned)[0], expected.transpose(3, 0, 1, 2), atol=1e-5)


def test_decoded_clips_take_the_same_steps(content):
    rows, steps = videos(content, 4), RANDOM["crop and flip"]
    decoded = rows.map(video=decode()).cache()
    assert_equal_rows(computed(decoded, steps(af.video.from_array("video"))), computed(rows, steps(decode())))
    with pytest.raises(af.InvalidError, match="video.from_array"):
        decoded.map(x=af.image.from_array("video"))


@pytest.mark.parametrize("family", ["video", "image"])
def test_sql_and_a_pickle_equal_python(content, family):
    rows, chain = videos(content, 5), decode(3, stride=2, start="random").random_resized_crop(9)
    text = f"{family}_random_flip({family}_random_resized_crop(video_decode(video, 3, 2, start => 'random'), 9))"
    expected = computed(rows, chain.random_flip())
    assert_equal_rows(computed(rows, text), expected)
    assert_equal_rows(computed(rows, pickle.loads(pickle.dumps(chain)).random_flip()), expected)
    assert af.sql("select video_info(video)['frames'] as n from rows", rows=rows)["n"].to_pylist() == [COUNT] * 5


def test_a_folder_has_classes_and_clips_of_any_size(content, tmp_path):
    contents = [content, filmed("avi", codec="mpeg4", height=16, width=16)]
    for name, own in zip(["run/a.mp4", "walk/b.avi"], contents, strict=True):
        save(tmp_path / name, own)
    [batch] = af.open(tmp_path).map(video=decode()).batch(2)
    assert batch["label"].tolist() == [0, 1]
    assert_equal_rows(batch["video"], [by_pyav(own)[:4] for own in contents])


def test_a_hugging_face_column_has_bytes_a_path_or_a_null(content, tmp_path):
    path = str(save(tmp_path / "a.mp4", content))
    column = pa.array([{"bytes": content, "path": "gone.mp4"}, {"bytes": None, "path": path}, None])
    rows = af.open(write(tmp_path / "a.parquet", {"video": column}))
    expected = by_pyav(content)[:1, :2, :2].tolist()
    assert [row["clip"] for row in rows.map(clip=decode(1).crop(0, 0, 2, 2))] == [expected, expected, None]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: decode(0), "frames"),
        (lambda: decode(stride=0), "stride"),
        (lambda: decode(start=-1), "start"),
        (lambda: decode(short="pad"), "repeat"),
        (lambda: decode().encode_png(), "not the frames"),
        (lambda: af.from_dict({"video": ["a.mp4"]}).map(x=decode()), "open their folder"),
    ],
)
def test_a_mistake_fails_where_it_is_made(make, words):
    with pytest.raises(af.InvalidError, match=words):
        make()


@pytest.mark.parametrize(
    "chain", [lambda: af.col("video"), lambda: decode(COUNT), lambda: decode(COUNT).normalize(MEAN, STD)]
)
def test_a_picture_shows_four_frames_from_first_to_last(content, tmp_path, chain):
    rows = videos(content).map(video=chain())
    rows.preview(tmp_path / "sheet.png", size=96)
    sheet = by_pillow((tmp_path / "sheet.png").read_bytes())
    cells = [sheet[top : top + 32, left : left + 48] for top in (8, 44) for left in (8, 60)]
    assert_equal_rows(cells, by_pyav(content)[[0, 11, 23, 35]])
    [thumbnail] = thumbnails(rows)
    np.testing.assert_allclose(thumbnail.mean(axis=(0, 1)), np.mean(cells, axis=(0, 1, 2)), atol=25)
