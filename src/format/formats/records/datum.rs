//! The values that Caffe and Caffe2 keep in LMDB: a `Datum`, or `TensorProtos`.

use std::borrow::Cow;

use super::protobuf::fields;
use super::seen::{Item, is_text};
use super::{Cell, Seen};

#[derive(Default)]
struct Tensor<'a> {
    name: Cow<'a, str>,
    item: Item,
    shape: Vec<usize>,
    numbers: Cow<'a, [u8]>,
    texts: Vec<&'a [u8]>,
    /// Whether it is stored as channels, height and width, and is read with the channels last.
    is_planar: bool,
}

impl Tensor<'_> {
    fn is_whole(&self) -> bool {
        let size = self.shape.iter().try_fold(1_usize, |size, &side| size.checked_mul(side));
        size == Some(if self.item == Item::Bytes { self.texts.len() } else { self.numbers.len() / self.item.width() })
    }
}

fn label(number: i64) -> Tensor<'static> {
    Tensor {
        name: "label".into(),
        item: Item::Signed(64),
        numbers: number.to_le_bytes().to_vec().into(),
        ..Tensor::default()
    }
}

fn datum(message: &[u8]) -> Option<Vec<Tensor<'_>>> {
    let (mut numbers, mut pixels, mut floats) = ([0; 8], &[][..], Vec::new());
    fields(message, |tag, value| {
        match tag {
            1..=3 | 5 | 7 => numbers[tag as usize] = value.number()?,
            4 => pixels = value.bytes()?,
            6 => floats.extend_from_slice(value.floats(4)?),
            _ => return None,
        }
        Some(())
    })?;
    let [_, channels, height, width, _, class, _, is_encoded] = numbers;
    let planes = Tensor {
        name: "image".into(),
        shape: [height, width, channels].map(|side| side as usize).into(),
        is_planar: true,
        ..Tensor::default()
    };
    let image = match (pixels, &floats[..]) {
        ([_, ..], []) if is_encoded == 1 => {
            Tensor { name: "image".into(), item: Item::Bytes, texts: vec![pixels], ..Tensor::default() }
        }
        ([_, ..], []) => Tensor { item: Item::Unsigned(8), numbers: pixels.into(), ..planes },
        ([], [_, ..]) => Tensor { item: Item::Float(32), numbers: floats.into(), ..planes },
        _ => return None,
    };
    image.is_whole().then(|| vec![image, label(class as i64)])
}

fn tensor(message: &[u8]) -> Option<Tensor<'_>> {
    let (mut own, mut kind, mut sides) = (Tensor::default(), 1, Vec::new());
    fields(message, |tag, value| if tag == 2 { value.number().map(|number| kind = number) } else { Some(()) })?;
    own.item = match kind {
        4 => Item::Bytes,
        _ => Item::named(
            [
                "", "float32", "int32", "uint8", "", "uint8", "uint8", "int8", "uint16", "int16", "int64", "",
                "float16", "float64",
            ]
            .get(kind as usize)?,
        )?,
    };
    let width = own.item.width();
    fields(message, |tag, value| {
        match tag {
            1 => value.integers(8, &mut sides)?,
            2 | 8 | 11 | 12 | 15 => {}
            3 | 9 => own.numbers.to_mut().extend_from_slice(value.floats(width)?),
            4 | 10 => value.integers(width, own.numbers.to_mut())?,
            5 | 13 => own.numbers = value.floats(width)?.into(),
            6 => own.texts.push(value.bytes()?),
            7 => own.name = str::from_utf8(value.bytes()?).ok()?.into(),
            _ => return None,
        }
        Some(())
    })?;
    own.shape = sides.as_chunks().0.iter().map(|&side| u64::from_le_bytes(side) as usize).collect();
    if own.shape.is_empty() || own.item == Item::Bytes {
        own.shape = vec![own.texts.len() + own.numbers.len() / width];
    }
    (own.is_whole() && (own.shape != [0] || !sides.is_empty())).then_some(own)
}

fn tensors(message: &[u8]) -> Option<Vec<Tensor<'_>>> {
    let mut all = Vec::new();
    fields(message, |tag, value| tensor(value.bytes().filter(|_| tag == 1)?).map(|own| all.push(own)))?;
    for (nth, own) in all.iter_mut().enumerate().filter(|(_, own)| own.name.is_empty()) {
        // The order that Caffe2's ImageInput takes.
        own.name = ["image", "label"].get(nth).map_or(format!("tensor_{nth}").into(), |&name| name.into());
    }
    let are_distinct = (0..all.len()).all(|nth| all[..nth].iter().all(|other| other.name != all[nth].name));
    (are_distinct && !all.is_empty()).then_some(all)
}

/// `None` if the value is neither kind of message.
pub(super) fn observe(value: &[u8]) -> Option<Vec<Seen>> {
    let seen = |own: Tensor| Seen {
        code: vec![0],
        sides: own.shape.iter().copied().map(Some).collect(),
        may_be_scalar: true,
        is_text: own.texts.iter().all(|text| is_text(text)),
        bytes: own.texts.iter().map(|text| text.len() as u64).sum::<u64>() + own.numbers.len() as u64,
        ..Seen::new(&own.name, own.item)
    };
    Some(datum(value).or_else(|| tensors(value))?.into_iter().map(seen).collect())
}

pub(super) fn cell<'a>(column: &Seen, value: &'a [u8]) -> Option<Cell<'a>> {
    let all = datum(value).or_else(|| tensors(value))?;
    let Some(own) = all.into_iter().find(|own| own.name == column.name) else { return Some(Cell::Null) };
    Some(match own.shape[..] {
        _ if own.item == Item::Bytes => Cell::List(own.texts.into_iter().map(Cell::from).collect()),
        [height, width, channels] if own.is_planar && channels > 1 => {
            let (size, mut pixels) = (own.item.width(), vec![0; own.numbers.len()]);
            for (channel, plane) in own.numbers.chunks_exact(height * width * size).enumerate() {
                let places = pixels.chunks_exact_mut(size).skip(channel).step_by(channels);
                places.zip(plane.chunks_exact(size)).for_each(|(out, value)| out.copy_from_slice(value));
            }
            Cell::Shaped(pixels.into(), own.shape)
        }
        _ => Cell::Shaped(own.numbers, own.shape),
    })
}
