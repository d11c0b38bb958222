//! Joining the chains that start by decoding the same files, so that each file is decoded once.

use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::Expr;

use super::chain::Sharing;

const FAMILIES: &[Sharing] = &[
    #[cfg(feature = "image")]
    Sharing::of::<super::image::ImageFamily>(),
    #[cfg(feature = "audio")]
    Sharing::of::<super::audio::AudioFamily>(),
];

/// The plain decode that `expr` starts with, if `expr` is a chain that can share it with others.
pub(crate) fn shared_start(expr: &Expr) -> Option<Expr> {
    FAMILIES.iter().find_map(|family| (family.start)(expr))
}

/// One call that gives the results of all `chains`, which have one [`shared_start`], as a struct.
///
/// Values and draws are those of the separate chains. `None` unless this is faster: the chains' own decodes, which may
/// skip what a first crop leaves out, must together cost more than one whole decode.
pub(crate) fn share_start(chains: &[Expr]) -> Option<Expr> {
    FAMILIES.iter().find_map(|family| (family.join)(chains))
}

/// The result of the `nth` chain, from a column that [`share_start`] gave.
pub(crate) fn shared_result(shared: Expr, nth: usize) -> Expr {
    get_field(shared, nth.to_string())
}

#[cfg(test)]
#[cfg(all(feature = "audio", feature = "image"))]
mod tests {
    use arrow::array::{AsArray, BinaryArray};
    use datafusion::logical_expr::lit;

    use super::*;
    use crate::ops::testing::{Typed, evaluate, input, plain};
    use crate::ops::{audio, image, random, tensor};

    fn assert_shared_equals_separate(chains: &[Expr], files: &Typed) {
        let (field, shared) = evaluate(&share_start(chains).unwrap(), files).unwrap();
        for (nth, chain) in chains.iter().enumerate() {
            let (expected_field, expected) = evaluate(chain, files).unwrap();
            assert_eq!(shared.as_struct().column(nth), &expected, "{chain}");
            assert_eq!(tensor::members(&field)[nth].metadata(), expected_field.metadata());
        }
    }

    fn decoded() -> image::Image {
        image::decode(input())
    }

    #[test]
    fn images_are_those_of_the_separate_chains() {
        let pixmap = [&b"P6 40 24 255 "[..], &(0..2880).map(|at| (at * 7) as u8).collect::<Vec<_>>()].concat();
        let jpeg = evaluate(&decoded().encode_jpeg(90).build().unwrap(), &plain(BinaryArray::from(vec![&pixmap[..]])));
        let jpeg = jpeg.unwrap().1;
        let files = plain(BinaryArray::from(vec![Some(&pixmap[..]), None, Some(jpeg.as_binary::<i64>().value(0))]));
        let chains = [
            decoded().random_resized_crop(8).random_flip().normalize(0.5, 0.5),
            decoded().rotate(random::uniform(lit(-9), lit(9))).invert(),
            decoded().random_crop(5),
            decoded(),
        ];
        assert_shared_equals_separate(&chains.map(|chain| chain.build().unwrap()), &files);
    }

    #[test]
    fn audio_is_that_of_the_separate_chains() {
        let samples: Vec<_> = (0..800_i16).flat_map(|at| (at * 40).to_le_bytes()).collect();
        // One channel of 16 bits at 8000 Hz.
        let header =
            b"RIFF\x64\x06\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data\x40\x06\0\0";
        let files = plain(BinaryArray::from(vec![Some(&[&header[..], &samples].concat()[..]), None]));
        let decoded = || audio::decode(input()).rate(4000).offset(random::uniform(lit(0.0), lit(0.01)));
        let start = decoded();
        let chains = [start.clone().random_crop(50).gain(3), start.clone().spectrogram(32), start];
        let chains = chains.map(|chain| chain.build().unwrap());
        assert_shared_equals_separate(&chains, &files);
        assert!(share_start(&[chains[0].clone(), decoded().build().unwrap()]).is_none(), "the offsets differ");
    }

    #[test]
    fn chains_share_only_where_it_is_correct_and_faster() {
        let crop = || decoded().random_resized_crop(4).build().unwrap();
        assert_eq!(shared_start(&crop()), decoded().build().ok());
        assert!(share_start(&[crop(), crop()]).is_none() && share_start(&[crop(), crop(), crop()]).is_some());
        assert!(share_start(&[crop(), decoded().mode("L").build().unwrap()]).is_none());
        for alone in
            [decoded().device("cuda"), decoded().masks(input()), decoded().encode_png(), image::from_array(input())]
        {
            assert!(shared_start(&alone.build().unwrap()).is_none());
        }
    }
}
