"""A video that cannot be decoded is named or replaced, and FFmpeg opens nothing but the bytes that it is given."""

import io
import wave

import arrowfeed as af
import numpy as np
import pytest
from image_support import assert_equal_rows, computed, save
from support import linux_only, run
from video_support import COUNT, H264, HEVC, MPEG4, by_pyav, decode, filmed, info, packets_of, remuxed, videos


def cut(content):
    return content[: len(content) * 3 // 4 | 1]


def scratched(content):
    packet = packets_of(content)[0]
    return content.replace(packet, packet[:-60] + bytes(60))


def sound():
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(800))
    return file.getvalue()


BAD = {
    "empty": (lambda: b"", "empty"),
    "text": (lambda: b"<html>404 Not Found</html>", "not a whole video"),
    "sound": (sound, "not a whole video"),
    "cut MP4": (lambda: cut(filmed(**H264)), "cut short"),
    "cut Matroska": (lambda: cut(filmed("matroska", **H264)), "h264 video is cut short"),
    "cut AVI": (lambda: cut(filmed("avi", **MPEG4)), "mpeg4 video is cut short"),
    "cut MPEG-TS": (lambda: cut(filmed("mpegts", **HEVC)), "hevc video is cut short"),
    "scratched": (lambda: scratched(filmed(**H264)), "h264 video is damaged"),
    "unknown codec": (lambda: filmed("avi", **MPEG4).replace(b"FMP4", b"QQQQ"), "cannot decode the codec"),
}


def folder(path, bad):
    for row in range(4):
        save(path / f"{row}.mp4", bad if row == 2 else filmed(**H264))
    return af.open(path)


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_names_its_path_and_row(tmp_path, kind):
    make, words = BAD[kind]
    for expression in (decode(), af.video.info("video")):
        with pytest.raises(af.DataError, match=words) as raised:
            computed(folder(tmp_path, make()).shuffle(1), expression)
        assert (raised.value.file, raised.value.row) == (str(tmp_path / "2.mp4"), 2)


@pytest.mark.parametrize("kind", BAD)
def test_another_row_replaces_a_bad_one(tmp_path, kind):
    loader = folder(tmp_path, BAD[kind][0]()).map(video=decode()).batch(4).loader(on_error="replace")
    with pytest.warns(UserWarning):
        [batch] = loader
    assert_equal_rows(batch["video"], [by_pyav(filmed(**H264))[:4]] * 4)
    assert [(error["file"], error["row"]) for error in loader.errors()] == [(str(tmp_path / "2.mp4"), 2)]


def test_a_video_without_a_key_frame_is_an_error_and_no_hang():
    content = remuxed(filmed(**H264), "matroska", keep=lambda packet: not packet.is_keyframe)
    for read in (info, lambda content: computed(videos(content), decode(1))):
        with pytest.raises(af.DataError, match="h264"):
            read(content)


@pytest.mark.parametrize(
    "make", [lambda: filmed(**H264), lambda: filmed("avi", **MPEG4), lambda: filmed("hevc", **HEVC)]
)
def test_changed_bytes_give_a_clip_or_an_error_about_the_row(make):
    content, rng, refused = np.frombuffer(make(), np.uint8), np.random.default_rng(0), 0
    for _ in range(40):
        changed = content.copy()
        changed[rng.integers(len(content), size=8)] = rng.integers(256, size=8)
        try:
            clips = computed(videos(changed.tobytes()), decode(COUNT, short="repeat").resize([4, 4]))
        except af.DataError:
            refused += 1
        else:
            assert clips.shape == (1, COUNT, 4, 4, 3)
    assert refused > 0


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile {name}\n",
        "ffconcat version 1.0\nfile {path}\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1.4,\n{path}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_list_of_other_files_is_refused(tmp_path, monkeypatch, text):
    path = save(tmp_path / "part.ts", filmed("mpegts", **H264))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(af.DataError, match="not a whole video"):
        computed(videos(text.format(name=path.name, path=path).encode()), decode())


def test_limits_on_size():
    with pytest.raises(af.DataError, match="48 x 32.*max_pixels"):
        computed(videos(filmed(**H264)), decode(max_pixels=1000))
    with pytest.raises(af.DataError, match="2 GiB"):
        computed(videos(filmed(**H264)), decode(500_000, stride=COUNT, short="repeat"))


def test_frames_that_change_size_need_a_resize():
    rows = videos(filmed("h264", **H264) + filmed("h264", **H264, height=16, width=16))
    with pytest.raises(af.DataError, match="size of the frames changes"):
        computed(rows, decode(start=COUNT - 2))
    assert computed(rows, decode(start=COUNT - 2).resize([8, 8])).shape == (1, 4, 8, 8, 3)


def test_without_ffmpeg_the_error_says_how_to_get_it_and_is_never_replaced(tmp_path):
    script = """
        import sys, arrowfeed as af

        clips = af.open(sys.argv[1]).map(video=af.video.decode("video", frames=1)).batch(1)
        try:
            list(clips.loader(on_error="replace"))
        except af.Error as error:
            print(error)
    """
    (tmp_path / "empty").mkdir()
    said = run(script, save(tmp_path / "a.mp4", filmed(**H264)), ARROWFEED_FFMPEG=str(tmp_path / "empty")).stdout
    assert all(words in said for words in ("FFmpeg", str(tmp_path / "empty"), "pip install av")), said


@linux_only
def test_a_forked_child_decodes_and_pyav_is_never_imported(tmp_path):
    script = """
        import os, signal, sys, arrowfeed as af

        clips = af.open(sys.argv[1]).map(video=af.video.decode("video", frames=2, start=12)).batch(1)
        [before] = clips
        if os.fork() == 0:
            signal.alarm(60)
            [after] = clips
            os._exit(int((after["video"] != before["video"]).any()))
        print(os.wait()[1], "av" in sys.modules)
    """
    assert run(script, save(tmp_path / "a.mp4", filmed(**H264))).stdout.split() == ["0", "False"]
