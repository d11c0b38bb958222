//! The public functions and methods for audio.

use std::sync::Arc;

use arrow::array::ListArray;
use arrow::datatypes::DataType::{self, Float64, Int64, Utf8};
use arrow::datatypes::Float32Type;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use super::codec;
use super::steps::AudioFamily;
use crate::base::error::Result;
use crate::ops::chain::{ChainBuilder, DECODE, FROM_ARRAY, chain_builder, option_methods, step_methods};
use crate::ops::header::FileInfo;
use crate::ops::operator::Declaration;
use crate::ops::options::{Parameter, Settings};

/// Decodes WAV, AIFF, FLAC, MP3, Vorbis or Opus files to `float32` samples. Their content tells the format.
///
/// The column holds bytes, or Hugging Face's struct of `bytes` and `path`. Options: `rate`, `mono`, `offset`,
/// `duration`, `max_samples`.
pub fn decode(column: Expr) -> Audio {
    Audio { chain: ChainBuilder::new(DECODE, column) }
}

/// Starts from lists or tensors of floats or `int16`, with the time last. Options: `rate`, `features`, `max_samples`.
pub fn from_array(column: Expr) -> Audio {
    Audio { chain: ChainBuilder::new(FROM_ARRAY, column) }
}

/// A struct of each file's `format`, `rate`, `channels`, `samples` and `duration` in seconds. Nothing is decoded.
pub fn info(column: Expr) -> Expr {
    AUDIO_INFO.call_typed(&Settings::default().with("column", column))
}

pub(crate) static AUDIO_INFO: Declaration = Declaration {
    name: "audio_info",
    parameters: &[Parameter::input("column")],
    is_random: false,
    build: |_| Ok(Box::new(FileInfo { kind: "audio", fields: INFO_FIELDS, read: read_info })),
};

const INFO_FIELDS: &[(&str, DataType)] =
    &[("format", Utf8), ("rate", Int64), ("channels", Int64), ("samples", Int64), ("duration", Float64)];

fn read_info(bytes: &[u8]) -> Result<Vec<ScalarValue>> {
    let codec::Header { format, rate, channels, samples } = codec::header(bytes)?;
    let counts = [i64::from(rate), channels as i64, samples as i64].map(ScalarValue::from);
    Ok([format.into()].into_iter().chain(counts).chain([(samples as f64 / f64::from(rate)).into()]).collect())
}

/// Clips for [`Audio::noise`] or [`Audio::reverb`], of which each row draws one. They have the rate of the rows.
pub fn clips(waveforms: impl IntoIterator<Item = Vec<f32>>) -> Expr {
    let waveforms = waveforms.into_iter().map(|samples| Some(samples.into_iter().map(Some)));
    let all = Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(waveforms));
    lit(datafusion::common::utils::SingleRowListArrayBuilder::new(all).build_list_scalar())
}

chain_builder! {
    /// A chain of audio steps. Each method adds a step, or sets an option of the last one.
    ///
    /// A wrong parameter fails in [`map`](crate::Dataset::map), or for its row if it is an expression.
    Audio for AudioFamily
}

step_methods! {
    Audio:
    /// To the mean of the channels.
    downmix();
    /// To this many samples a second. Options: `lowpass_filter_width`, `rolloff`.
    resample(rate);
    /// Plays faster by this factor, which raises the pitch too.
    speed(factor);
    /// Plays faster by this factor, at the same pitch. Option: `n_fft`.
    time_stretch(factor);
    /// Raises the pitch by semitones, at the same length. Options: `bins_per_octave`, `n_fft`.
    pitch_shift(n_steps);
    /// Louder by these decibels.
    gain(db);
    /// Adds noise that is `snr` decibels below the clip. Option: `noise`, which is white by default.
    add_noise(snr);
    /// Convolves with a column of samples or one of [`clips`], scaled to unit energy. The timing and length stay.
    reverb(impulse_response);
    /// Cuts silence from both ends, as librosa does. Options: `top_db`, `frame_length`, `hop_length`.
    trim_silence();
    /// Takes from each sample `coeff` times the one before it. Option: `coeff`.
    preemphasis();
    /// Adds faint normal noise. Option: `amount`.
    dither();
    /// This many samples or frames from anywhere. What is shorter is padded. Option: `fill`.
    random_crop(length);
    /// The first samples or frames, padded to this many. Option: `fill`.
    pad_or_trim(length);
    /// By `"peak"` or `"rms"`, with the option `level`; or to mean 0 and variance 1, by `"standard"` or `"per_feature"`.
    normalize(mode);
    /// Options: `win_length`, `hop_length`, `power`, `window`, `normalized`, `center`, `pad_mode`.
    spectrogram(n_fft);
    /// Of samples or of a spectrogram. Options: `n_fft`, those of `spectrogram`, `f_min`, `f_max`, `norm`, `mel_scale`.
    mel(n_mels);
    /// From powers or magnitudes. Option: `top_db`.
    decibels();
    /// The natural logarithm, after adding the option `offset`.
    log();
    /// Of samples, a spectrogram or mel bins. Options: `log_mels`, `n_mels`, and those of `mel`.
    mfcc(n_mfcc);
    /// Masks bands and stretches. Options: `n_time_masks`, `time_mask_param`, `n_freq_masks`, `freq_mask_param`,
    /// `max_time_share`, `zero_masking`.
    spec_augment();
    /// What Whisper takes, `[80, 3000]`, from the first 30 seconds. Option: `n_mels`, which is 128 for large-v3.
    whisper_features();
}

option_methods! {
    Audio:
    /// The chance that the last step applies to a row.
    probability as p;
    /// The sample rate to decode to, or the one that arrays have.
    rate;
    /// Whether to take the mean of the channels, which is the default.
    mono;
    /// The seconds to leave out at the start, or what is added before the logarithm.
    offset;
    /// The most seconds to decode.
    duration;
    /// A clip with more samples, in all its channels, is refused. The default is 250 million.
    max_samples;
    /// Whether the arrays are `[bins, time]`, and not samples.
    features;
    /// The zero crossings on each side of the filter. More give a sharper one.
    lowpass_filter_width;
    /// The cut-off, as a share of the highest frequency.
    rolloff;
    /// The steps in an octave.
    bins_per_octave;
    /// A column of samples, or [`clips`].
    noise;
    /// How many decibels below the loudest part still count.
    top_db;
    /// The samples whose loudness is measured at once.
    frame_length;
    /// The share of the sample before.
    coeff;
    /// The standard deviation of the dither.
    amount;
    /// The value of padding.
    fill;
    /// The peak or the root mean square of the result.
    level;
    /// The samples in a frame.
    n_fft;
    /// The samples in the window.
    win_length;
    /// The samples from one frame to the next.
    hop_length;
    /// The exponent of the magnitudes.
    power;
    /// `"hann"`, `"hamming"`, `"blackman"` or `"rectangular"`.
    window;
    /// Whether to divide by the window's norm.
    normalized;
    /// Whether frames are centred on their times, by padding both ends.
    center;
    /// `"reflect"` or `"constant"`.
    pad_mode;
    /// The number of mel bins.
    n_mels;
    /// The lowest frequency, in Hz.
    f_min;
    /// The highest frequency, in Hz.
    f_max;
    /// `"slaney"` gives each mel filter the same area.
    norm;
    /// `"htk"` or `"slaney"`.
    mel_scale;
    /// Whether to take natural logarithms, and not decibels.
    log_mels;
    /// How many stretches of time are masked.
    n_time_masks;
    /// Each is shorter than this many frames.
    time_mask_param;
    /// How many bands are masked.
    n_freq_masks;
    /// Each is narrower than this many bins.
    freq_mask_param;
    /// The largest share of the frames that one mask covers.
    max_time_share;
    /// Whether masks hold 0, and not the mean.
    zero_masking;
}
