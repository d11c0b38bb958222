use std::path::Path;
use std::sync::Arc;

use arrowfeed::arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrowfeed::image::Image;
use arrowfeed::{Batch, Dataset, ErrorKind, col, image, lit, random};

const HEIGHT: usize = 21;
const WIDTH: usize = 35;

fn value(y: usize, x: usize, channel: usize) -> u8 {
    (y * 11 + x * 5 + channel * 83) as u8
}

fn file() -> Vec<u8> {
    let pixels = (0..HEIGHT * WIDTH * 3).map(|at| value(at / 3 / WIDTH, at / 3 % WIDTH, at % 3));
    format!("P6 {WIDTH} {HEIGHT} 255\n").bytes().chain(pixels).collect()
}

fn copies(count: usize) -> Dataset {
    Dataset::from_dict([("image", Arc::new(BinaryArray::from_iter_values(vec![file(); count])) as ArrayRef)]).unwrap()
}

fn decoded() -> Image {
    image::decode(col("image"))
}

fn whole(dataset: &Dataset, threads: usize) -> Batch {
    dataset.batch(100).unwrap().loader().threads(threads).build().unwrap().epoch(0).next().unwrap().unwrap()
}

#[test]
fn a_crop_a_flip_and_normalising_follow_their_definitions_at_every_width() {
    let (mean, deviation) = ([0.5, 0.4, 0.3], [0.2, 0.25, 0.3]);
    for (width, flips) in (1..=WIDTH - 3).flat_map(|width| [(width, false), (width, true)]) {
        let chain = decoded().crop(2, 3, 5, width).horizontal_flip().probability(flips).normalize(mean, deviation);
        let batch = whole(&copies(1).map("image", chain).unwrap(), 1);
        let (found, shape) = batch.tensor::<f32>("image").unwrap();
        assert_eq!(shape, [1, 3, 5, width]);
        for (at, found) in found.iter().enumerate() {
            let (channel, y, x) = (at / width / 5, at / width % 5, at % width);
            let stored = f32::from(value(2 + y, 3 + if flips { width - 1 - x } else { x }, channel));
            assert!(
                (found - (stored / 255.0 - mean[channel]) / deviation[channel]).abs() < 1e-5,
                "{width} {flips} {at}"
            );
        }
    }
}

#[test]
fn one_chain_equals_separate_maps_and_sql_at_any_number_of_threads() {
    let angle = || random::uniform(lit(-10), lit(10));
    let fused =
        copies(9).map("image", decoded().random_resized_crop(16).scale((0.3, 1.0)).random_flip().rotate(angle()));
    let pixels = || image::from_array(col("image"));
    let steps = [
        decoded(),
        pixels().random_resized_crop(16).scale((0.3, 1.0)),
        pixels().random_flip(),
        pixels().rotate(angle()),
    ];
    let apart = steps.into_iter().try_fold(copies(9), |dataset, step| dataset.map("image", step));
    let sql = "image_rotate(image_random_flip(image_random_resized_crop(image_decode(image), 16, [0.3, 1])), random_uniform(-10, 10))";
    let expected = whole(&fused.unwrap(), 1);
    let (values, shape) = expected.tensor::<u8>("image").unwrap();
    assert_eq!(shape, [9, 16, 16, 3]);
    assert_ne!(values[..768], values[768..1536]);
    for (other, threads) in [(apart, 2), (copies(9).map("image", sql), 5)] {
        assert_eq!(whole(&other.unwrap(), threads).tensor::<u8>("image").unwrap().0, values);
    }
}

#[test]
fn mistakes_fail_in_map_and_name_the_option() {
    let mistakes = [
        (decoded().resize(0), "size of resize"),
        (decoded().resize(8).interpolation("cubic"), "\"bicubic\""),
        (decoded().invert().sigma(1), "no option sigma"),
        (decoded().fill(0), "after one"),
        (decoded().normalize(0.5, 0.5).invert(), "cannot follow normalize"),
        (decoded().random_iou_crop(), "needs boxes"),
    ];
    for (chain, words) in mistakes {
        let error = copies(1).map("image", chain).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
}

fn save(folder: &Path, name: &str, bytes: &[u8]) {
    std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    std::fs::write(folder.join(name), bytes).unwrap();
}

#[test]
fn a_folder_gives_labels_and_names_its_bad_file() {
    let folder = tempfile::tempdir().unwrap();
    [("dog/a.ppm", file()), ("cat/b.ppm", file()), ("dog/cut.ppm", file()[..99].to_vec())]
        .iter()
        .for_each(|(name, bytes)| save(folder.path(), name, bytes));
    let photos = Dataset::open(folder.path()).unwrap();
    assert_eq!(photos.label_names("label").unwrap(), ["cat", "dog"]);
    assert_eq!(whole(&photos, 2).tensor::<i64>("label").unwrap().0, [0, 1, 1]);
    let copied = photos.map("image", decoded().resize(7).encode_png()).unwrap();
    let error = copied.to_arrow().unwrap_err();
    assert!(error.file().unwrap().ends_with("dog/cut.ppm") && error.row() == Some(2), "{error}");
    assert!(whole(&copied.limit(2).unwrap(), 2).arrow()["image"].as_binary::<i64>().value(1).starts_with(b"\x89PNG"));
}

#[test]
fn mixup_needs_a_batch_and_keeps_labels_summing_to_one() {
    let rows = copies(4).map("image", decoded().random_crop(8)).unwrap().map("label", lit(2)).unwrap();
    let mixup = || image::mixup(col("image"), col("label"), 3).smoothing(0.3);
    assert!(rows.map("mixed", mixup()).unwrap_err().to_string().contains("call batch first"));
    let mixed = rows.batch(4).unwrap().map("mixed", mixup()).unwrap().select(["mixed"]).unwrap().unnest("mixed", "");
    let batch = mixed.unwrap().loader().build().unwrap().epoch(0).next().unwrap().unwrap();
    let (labels, shape) = batch.tensor::<f32>("label").unwrap();
    assert_eq!(shape, [4, 3]);
    assert!(labels.iter().zip([0.1, 0.1, 0.8].iter().cycle()).all(|(found, expected)| (found - expected).abs() < 1e-6));
}
