"""Small sounds, their files, and the way from an expression to its arrays, shared by the tests of audio."""

import io

import arrowfeed as af
import av
import numpy as np
import pyarrow as pa
import soundfile

RATE = 16_000


def sound(length=8000, channels=None, seed=0):
    """Gliding tones under noise, so that no stretch is like another and no band is empty."""
    rng, time = np.random.default_rng(seed), np.arange(length) / RATE
    pitches = rng.uniform(100, 1500, (3, channels or 1, 1))
    tones = np.sin(2 * np.pi * pitches * (time + time**2 / 8)).sum(axis=0)
    samples = (0.15 * tones * (1.1 + np.sin(9 * time)) / 2 + rng.normal(0, 0.01, tones.shape)).astype(np.float32)
    return samples if channels else samples[0]


def encoded(samples, format="WAV", subtype=None, rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, samples.T, rate, subtype, format=format)
    return file.getvalue()


def encoded_by_ffmpeg(samples, container, codec, rate=48_000, options=None, **settings):
    """`options` are the container's, and `settings` the codec's."""
    file, layout = io.BytesIO(), {1: "mono", 2: "stereo", 6: "5.1"}[len(samples)]
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout, options=settings)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def by_libsndfile(content):
    samples, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    return samples.T, rate


def by_ffmpeg(content):
    with av.open(io.BytesIO(content)) as file:
        stream = file.streams.audio[0]
        decoder, planar = stream.codec_context, av.AudioResampler("fltp")
        if decoder.name == "opus":
            # FFmpeg's own decoder resamples speech by another filter than the reference does.
            decoder = av.CodecContext.create("libopus", "r")
            decoder.extradata, decoder.layout, decoder.sample_rate = stream.extradata, stream.layout, 48_000
            decoder.options = {"request_sample_fmt": "flt"}
        parts = [frame for packet in file.demux(stream) for frame in decoder.decode(packet)]
        frames = [frame for part in parts for frame in planar.resample(part)]
        return np.concatenate([frame.to_ndarray() for frame in frames], axis=1), frames[0].rate


def files(*contents, **columns):
    return af.from_dict({"audio": pa.array(contents, pa.binary()), **columns})


def copies(samples, count=1, **columns):
    """A dataset whose column `x` has these samples in every row."""
    return af.from_dict({"x": np.repeat(samples[None], count, axis=0), **columns})


def start(rate=RATE, **options):
    return af.audio.from_array("x", rate=rate, **options)


def computed(dataset, expression, epoch=0, **options):
    """The expression's value for each row, as a list of arrays."""
    batches = dataset.map(result=expression).select("result").batch(len(dataset))
    result = batches.loader(**options).batch_at(0, epoch)["result"]
    return np.split(result.values, result.offsets[1:-1]) if isinstance(result, af.Ragged) else list(result)


def applied(expression, samples):
    return computed(copies(samples), expression)[0]


def decoded(content, mono=False, **options):
    return computed(files(content), af.audio.decode("audio", mono=mono, **options))[0]


def info(content):
    return files(content).map(info=af.audio.info("audio"))[0]["info"]


def assert_close(actual, expected, most=0.0):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=most)
