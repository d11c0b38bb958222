use std::f32::consts::TAU;
use std::sync::Arc;

use arrowfeed::arrow::array::{ArrayRef, BinaryArray};
use arrowfeed::{Batch, Batching, Dataset, ErrorKind, audio, col, lit, random};

const RATE: u32 = 8000;

/// A tone of 1 kHz.
fn sample(at: usize) -> i16 {
    (16_384.0 * (TAU * (at % 8) as f32 / 8.0).sin()) as i16
}

fn wav(length: u32) -> Vec<u8> {
    let format = [16, 1 << 16 | 1, RATE, 2 * RATE, 16 << 16 | 2].map(u32::to_le_bytes).concat();
    let samples: Vec<_> = (0..length as usize).flat_map(|at| sample(at).to_le_bytes()).collect();
    let (whole, data) = ((36 + 2 * length).to_le_bytes(), (2 * length).to_le_bytes());
    [&b"RIFF"[..], &whole, b"WAVEfmt ", &format, b"data", &data, &samples].concat()
}

fn files(contents: impl IntoIterator<Item = Vec<u8>>) -> Dataset {
    Dataset::from_dict([("audio", Arc::new(BinaryArray::from_iter_values(contents)) as ArrayRef)]).unwrap()
}

fn first(dataset: &Dataset, batching: impl Into<Batching>) -> arrowfeed::Result<Batch> {
    dataset.batch(batching.into())?.loader().build()?.epoch(0).next().unwrap()
}

#[test]
fn samples_are_padded_and_come_with_their_lengths() {
    let sounds = files([wav(3), wav(5)]).map("x", audio::decode(col("audio"))).unwrap();
    let batch = first(&sounds, Batching::new(2).pad("x", -1)).unwrap();
    let [a, b, c, d, e] = std::array::from_fn(|at| f32::from(sample(at)) / 32_768.0);
    let (values, shape) = batch.tensor::<f32>("x").unwrap();
    assert_eq!(shape, [2, 5]);
    assert_eq!(values, [a, b, c, -1.0, -1.0, a, b, c, d, e]);
    assert_eq!(batch.tensor::<i64>("x_lengths").unwrap().0, [3, 5]);
}

#[test]
fn a_tone_is_in_its_bin_after_resampling() {
    let chain = audio::decode(col("audio")).rate(16_000).spectrogram(64).hop_length(100).decibels();
    let batch = first(&files([wav(400)]).map("x", chain).unwrap(), 1).unwrap();
    let (values, shape) = batch.tensor::<f32>("x").unwrap();
    assert_eq!(shape, [1, 33, 9]);
    assert_eq!((0..33).max_by(|a, b| values[a * 9 + 4].total_cmp(&values[b * 9 + 4])), Some(4));
}

#[test]
fn a_random_chain_equals_its_sql() {
    let chain = audio::decode(col("audio")).random_crop(300).add_noise(random::uniform(lit(0), lit(20)));
    let chain = chain.reverb(audio::clips([vec![1.0, 0.5]])).mel(9).n_fft(64);
    let noisy = "audio_add_noise(audio_random_crop(audio_decode(audio), 300), random_uniform(0, 20))";
    let sql = format!("audio_mel(audio_reverb({noisy}, make_array(1.0, 0.5)), 9, n_fft => 64)");
    let sounds = files([wav(900), wav(900)]);
    let [ours, theirs] =
        [sounds.map("x", chain), sounds.map("x", sql.as_str())].map(|own| first(&own.unwrap(), 2).unwrap());
    let values = ours.tensor::<f32>("x").unwrap().0;
    assert_eq!(values, theirs.tensor::<f32>("x").unwrap().0);
    assert_ne!(values[..90], values[90..]);
}

#[test]
fn a_wrong_option_fails_in_map_and_a_cut_file_at_its_row() {
    let sounds = files([wav(900), wav(900)[..500].to_vec()]);
    let wrong = sounds.map("x", audio::decode(col("audio")).gain(3).n_fft(64)).err().unwrap();
    assert_eq!(wrong.kind(), ErrorKind::Invalid);
    let cut = first(&sounds.map("x", audio::decode(col("audio"))).unwrap(), 2).err().unwrap();
    assert_eq!(cut.kind(), ErrorKind::Data);
    assert!(cut.to_string().contains("row 1"), "{cut}");
}
