//! The values that Caffe and Caffe2 keep in LMDB: a `Datum`, or `TensorProtos`.

use std::borrow::Cow;

use super::protobuf::fields;
use super::seen::{ItemType, is_text};
use super::{Cell, SeenColumn};

#[derive(Default)]
struct CaffeTensor<'a> {
    name: Cow<'a, str>,
    item: ItemType,
    shape: Vec<usize>,
    numbers: Cow<'a, [u8]>,
    texts: Vec<&'a [u8]>,
    /// Whether it is stored as channels, height and width, and is read with the channels last.
    is_planar: bool,
}

impl CaffeTensor<'_> {
    fn is_whole(&self) -> bool {
        let size = self.shape.iter().try_fold(1_usize, |size, &side| size.checked_mul(side));
        size == Some(if self.item == ItemType::Bytes {
            self.texts.len()
        } else {
            self.numbers.len() / self.item.width()
        })
    }
}

fn label(number: i64) -> CaffeTensor<'static> {
    CaffeTensor {
        name: "label".into(),
        item: ItemType::Signed(64),
        numbers: number.to_le_bytes().to_vec().into(),
        ..CaffeTensor::default()
    }
}

fn datum(message: &[u8]) -> Option<Vec<CaffeTensor<'_>>> {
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
    let planes = CaffeTensor {
        name: "image".into(),
        shape: [height, width, channels].map(|side| side as usize).into(),
        is_planar: true,
        ..CaffeTensor::default()
    };
    let image = match (pixels, &floats[..]) {
        ([_, ..], []) if is_encoded == 1 => {
            CaffeTensor { name: "image".into(), item: ItemType::Bytes, texts: vec![pixels], ..CaffeTensor::default() }
        }
        ([_, ..], []) => CaffeTensor { item: ItemType::Unsigned(8), numbers: pixels.into(), ..planes },
        ([], [_, ..]) => CaffeTensor { item: ItemType::Float(32), numbers: floats.into(), ..planes },
        _ => return None,
    };
    image.is_whole().then(|| vec![image, label(class as i64)])
}

fn tensor(message: &[u8]) -> Option<CaffeTensor<'_>> {
    let (mut decoded, mut kind, mut sides) = (CaffeTensor::default(), 1, Vec::new());
    fields(message, |tag, value| if tag == 2 { value.number().map(|number| kind = number) } else { Some(()) })?;
    decoded.item = match kind {
        4 => ItemType::Bytes,
        _ => ItemType::named(
            [
                "", "float32", "int32", "uint8", "", "uint8", "uint8", "int8", "uint16", "int16", "int64", "",
                "float16", "float64",
            ]
            .get(kind as usize)?,
        )?,
    };
    let width = decoded.item.width();
    fields(message, |tag, value| {
        match tag {
            1 => value.integers(8, &mut sides)?,
            2 | 8 | 11 | 12 | 15 => {}
            3 | 9 => decoded.numbers.to_mut().extend_from_slice(value.floats(width)?),
            4 | 10 => value.integers(width, decoded.numbers.to_mut())?,
            5 | 13 => decoded.numbers = value.floats(width)?.into(),
            6 => decoded.texts.push(value.bytes()?),
            7 => decoded.name = str::from_utf8(value.bytes()?).ok()?.into(),
            _ => return None,
        }
        Some(())
    })?;
    decoded.shape = sides.as_chunks().0.iter().map(|&side| u64::from_le_bytes(side) as usize).collect();
    if decoded.shape.is_empty() || decoded.item == ItemType::Bytes {
        decoded.shape = vec![decoded.texts.len() + decoded.numbers.len() / width];
    }
    (decoded.is_whole() && (decoded.shape != [0] || !sides.is_empty())).then_some(decoded)
}

fn tensors(message: &[u8]) -> Option<Vec<CaffeTensor<'_>>> {
    let mut all = Vec::new();
    fields(message, |tag, value| tensor(value.bytes().filter(|_| tag == 1)?).map(|decoded| all.push(decoded)))?;
    for (nth, decoded) in all.iter_mut().enumerate().filter(|(_, decoded)| decoded.name.is_empty()) {
        // The order that Caffe2's ImageInput takes.
        decoded.name = ["image", "label"].get(nth).map_or(format!("tensor_{nth}").into(), |&name| name.into());
    }
    let are_distinct = (0..all.len()).all(|nth| all[..nth].iter().all(|other| other.name != all[nth].name));
    (are_distinct && !all.is_empty()).then_some(all)
}

/// `None` if the value is neither kind of message.
pub(super) fn observe(value: &[u8]) -> Option<Vec<SeenColumn>> {
    let seen = |decoded: CaffeTensor| SeenColumn {
        code: vec![0],
        sides: decoded.shape.iter().copied().map(Some).collect(),
        may_be_scalar: true,
        is_text: decoded.texts.iter().all(|text| is_text(text)),
        bytes: decoded.texts.iter().map(|text| text.len() as u64).sum::<u64>() + decoded.numbers.len() as u64,
        ..SeenColumn::new(&decoded.name, decoded.item)
    };
    Some(datum(value).or_else(|| tensors(value))?.into_iter().map(seen).collect())
}

pub(super) fn cell<'a>(column: &SeenColumn, value: &'a [u8]) -> Option<Cell<'a>> {
    let all = datum(value).or_else(|| tensors(value))?;
    let Some(decoded) = all.into_iter().find(|decoded| decoded.name == column.name) else { return Some(Cell::Null) };
    Some(match decoded.shape[..] {
        _ if decoded.item == ItemType::Bytes => Cell::List(decoded.texts.into_iter().map(Cell::from).collect()),
        [height, width, channels] if decoded.is_planar && channels > 1 => {
            let (size, mut pixels) = (decoded.item.width(), vec![0; decoded.numbers.len()]);
            for (channel, plane) in decoded.numbers.chunks_exact(height * width * size).enumerate() {
                let places = pixels.chunks_exact_mut(size).skip(channel).step_by(channels);
                places.zip(plane.chunks_exact(size)).for_each(|(out, value)| out.copy_from_slice(value));
            }
            Cell::Shaped(pixels.into(), decoded.shape)
        }
        _ => Cell::Shaped(decoded.numbers, decoded.shape),
    })
}
