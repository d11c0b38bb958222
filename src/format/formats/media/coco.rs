//! COCO annotations: a row for each image, with lists over its objects.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, Float32Array, Float64Array, Int64Array, ListArray, StringArray,
    StructArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use serde::Deserialize;
use serde_json::Value;

use super::table::{Columns, MediaSource, column};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::notice;
use crate::format::files::Files;
use crate::format::files::plain::{self, Copies};
use crate::format::open::listing::{Listed, refuse_pointers};
use crate::format::schema::LABEL_NAMES;
use crate::format::{Format, OpenOptions, Source};
use crate::ops::image::{BoxFormat, boxes_field, segmentation_fields, sizes_of};

/// The list of names has a place for every id up to the highest, so classes with higher ids go unnamed.
const MAX_NAMED_CLASSES: i64 = 100_000;

#[derive(Deserialize)]
struct Document {
    images: Vec<CocoImage>,
    #[serde(default)]
    annotations: Vec<Annotation>,
    #[serde(default)]
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct CocoImage {
    id: Value,
    file_name: String,
    /// Some tools write `640.0`.
    width: Option<f64>,
    height: Option<f64>,
}

impl CocoImage {
    /// The height and the width, unless a 0 stands for an unknown one.
    fn size(&self) -> Option<[i64; 2]> {
        Some([self.height? as i64, self.width? as i64]).filter(|size| size.iter().all(|&side| side > 0))
    }
}

/// Boxes and polygons are in pixels of the stated size, and would lie in the wrong place on any other.
fn check_size(stated: Option<[i64; 2]>, content: &[u8]) -> Result<()> {
    // What is no image fails when it is decoded.
    let (Some(stated @ [height, width]), Ok([stored, upright])) = (stated, sizes_of(content)) else { return Ok(()) };
    if stated == upright && stated != stored {
        notice::warn_once("some COCO images were annotated upright, by their EXIF; decode them with exif=True".into());
    } else if stated != stored {
        return Err(Error::data(format!(
            "the image has {} x {} pixels, but its annotations are for {width} x {height}; use the images that were annotated",
            stored[1], stored[0]
        )));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Category {
    id: i64,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Value,
    category_id: i64,
    bbox: [f64; 4],
    #[serde(default)]
    area: Value,
    #[serde(default)]
    iscrowd: Value,
    segmentation: Option<Outline>,
}

impl Annotation {
    fn area(&self) -> Result<f64> {
        // pycocotools gives the areas of a mask's parts as a list, which some tools store as it is.
        let area = match &self.area {
            Value::Null => Some(self.bbox[2] * self.bbox[3]),
            Value::Array(parts) => parts.iter().map(Value::as_f64).sum(),
            other => other.as_f64(),
        };
        area.ok_or_else(|| {
            Error::data(format!("an area in the image {} is {}; make it a number", self.image_id, self.area))
        })
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a segmentation must be a list of polygons, or counts and a size")]
enum Outline {
    Polygons(Vec<Vec<f64>>),
    Runs { counts: Vec<u32>, size: [i64; 2] },
    Packed { counts: String, size: [i64; 2] },
}

pub(crate) fn open(mut files: Vec<Listed>, _others: &[Listed], options: &OpenOptions) -> Result<Arc<dyn Source>> {
    if files.iter().any(|file| file.object.is_some()) {
        return Err(Error::invalid("COCO is read from a disk only; download it, or write it to the store as Parquet"));
    }
    files.retain(|file| !file.in_folder || (Format::by_name(&file.path) == Some(Format::Json) && super::is_coco(file)));
    let [file @ Listed { path, .. }] = &files[..] else {
        let count = files.len();
        return Err(Error::invalid(format!("coco needs one file of annotations, but there are {count}; name the one")));
    };
    refuse_pointers(vec![file])?;
    read(path, options).in_file(path)
}

fn read(path: &Path, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let files = Arc::new(Files::listed(vec![Listed::new(path.to_owned(), false)], &options.clone().mmap(false))?);
    let bytes = plain::as_utf8(files, options, Copies::Temporary)?.bytes(0)?;
    let document: Document = serde_json::from_slice(&bytes[plain::start_of(&bytes)..]).map_err(|error| {
        Error::data(format!(
            "this is not a COCO file of objects: {error}; for other JSON, state format=\"json\" and field="
        ))
    })?;
    let Document { images, annotations, categories } = &document;
    let (mut rows, mut objects) = (HashMap::new(), vec![Vec::new(); images.len()]);
    if let Some((_, twice)) = images.iter().enumerate().find(|(row, image)| rows.insert(&image.id, *row).is_some()) {
        return Err(Error::data(format!("two images have the id {}; give each its own", twice.id)));
    }
    for (number, annotation @ Annotation { image_id, .. }) in annotations.iter().enumerate() {
        let unknown =
            || Error::data(format!("annotation {number} is of the image {image_id}, which is not listed; remove it"));
        objects[*rows.get(image_id).ok_or_else(unknown)?].push(annotation);
    }
    let ids = match images.iter().all(|image| image.id.is_i64()) {
        true => column("image_id", images.iter().map(|image| image.id.as_i64()).collect::<Int64Array>()),
        false => {
            let text = |image: &CocoImage| image.id.as_str().map_or_else(|| image.id.to_string(), str::to_owned);
            column("image_id", StringArray::from_iter_values(images.iter().map(text)))
        }
    };
    let mut columns = vec![
        ids,
        column("width", images.iter().map(|image| Some(image.width? as i64)).collect::<Int64Array>()),
        column("height", images.iter().map(|image| Some(image.height? as i64)).collect::<Int64Array>()),
    ];
    columns.extend(object_columns(&objects, categories)?);
    if annotations.iter().any(|annotation| {
        annotation
            .segmentation
            .as_ref()
            .is_some_and(|annotation| !matches!(annotation, Outline::Polygons(all) if all.is_empty()))
    }) {
        columns.push(column("segmentation", lists(objects.iter().map(Vec::len), outlines(images, &objects)?)));
    }
    let names: Vec<_> = images.iter().map(|image| image.file_name.replace('\\', "/")).collect();
    let folder = folder_of(path, options, names.first())?;
    let table = MediaSource::new(
        "COCO",
        &names.iter().map(|name| Listed::new(folder.join(name), false)).collect::<Vec<_>>(),
        columns,
        "image",
    )?;
    let sizes: Vec<_> = images.iter().map(CocoImage::size).collect();
    Ok(Arc::new(table.checking(move |row, content| check_size(sizes[row], content))))
}

fn lists(lengths: impl Iterator<Item = usize>, items: impl Array + 'static) -> ListArray {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    ListArray::new(item, OffsetBuffer::from_lengths(lengths), Arc::new(items), None)
}

fn object_columns(objects: &[Vec<&Annotation>], categories: &[Category]) -> Result<Columns> {
    let (all, counts) = (|| objects.iter().flatten(), || objects.iter().map(Vec::len));
    let corners =
        all().map(|annotation| annotation.bbox).flat_map(|[x, y, width, height]| [x, y, x + width, y + height]);
    let corners = Float32Array::from_iter_values(corners.map(|at| at as f32));
    let item = Arc::new(Field::new_list_field(corners.data_type().clone(), true));
    let boxes: ArrayRef = Arc::new(lists(counts(), FixedSizeListArray::try_new(item, 4, Arc::new(corners), None)?));
    let mut labels =
        column("labels", lists(counts(), Int64Array::from_iter_values(all().map(|annotation| annotation.category_id))));
    if categories.iter().all(|category| (0..MAX_NAMED_CLASSES).contains(&category.id)) {
        let mut names = vec![""; categories.iter().map(|category| category.id as usize + 1).max().unwrap_or(0)];
        categories.iter().for_each(|category| names[category.id as usize] = category.name.as_deref().unwrap_or(""));
        labels.0.metadata_mut().insert(LABEL_NAMES, Value::from(names).to_string());
    }
    let areas = Float64Array::from(all().map(|annotation| annotation.area()).collect::<Result<Vec<_>>>()?);
    let crowds: BooleanArray =
        all().map(|annotation| Some(annotation.iscrowd == 1 || annotation.iscrowd == true)).collect();
    Ok(vec![
        (boxes_field(BoxFormat::Xyxy), boxes),
        labels,
        column("area", lists(counts(), areas)),
        column("iscrowd", lists(counts(), crowds)),
    ])
}

fn outlines(images: &[CocoImage], objects: &[Vec<&Annotation>]) -> Result<StructArray> {
    let (mut polygons, mut runs) = (Vec::<&[Vec<f64>]>::new(), Vec::new());
    for (image, object) in
        images.iter().zip(objects).flat_map(|(image, of_image)| of_image.iter().map(move |object| (image, object)))
    {
        let damaged = |problem: &str| Error::data(format!("a mask of {:?} {problem}; correct it", image.file_name));
        let (outline, counts, size) = match &object.segmentation {
            None => (&[][..], Vec::new(), None),
            Some(Outline::Polygons(outline)) => (&outline[..], Vec::new(), None),
            Some(Outline::Runs { counts, size }) => (&[][..], counts.clone(), Some(*size)),
            Some(Outline::Packed { counts, size }) => {
                (&[][..], unpack(counts).ok_or_else(|| damaged("has damaged counts"))?, Some(*size))
            }
        };
        if size.zip(image.size()).is_some_and(|(of_mask, stated)| of_mask != stated) {
            return Err(damaged("has another size than the image"));
        }
        if outline.iter().any(|polygon| polygon.len() % 2 == 1) {
            return Err(damaged("has a polygon with an odd number of coordinates"));
        }
        polygons.push(outline);
        runs.push(counts);
    }
    let each = || polygons.iter().copied().flatten();
    let points = lists(each().map(Vec::len), Float64Array::from_iter_values(each().flatten().copied()));
    let counts = lists(runs.iter().map(Vec::len), UInt32Array::from_iter_values(runs.iter().flatten().copied()));
    let columns: Vec<ArrayRef> =
        vec![Arc::new(lists(polygons.iter().map(|outline| outline.len()), points)), Arc::new(counts)];
    Ok(StructArray::try_new(segmentation_fields(), columns, None)?)
}

/// Signed numbers in groups of five bits, lowest first. From the fourth on, each is relative to the last but one.
fn unpack(text: &str) -> Option<Vec<u32>> {
    let (mut counts, mut value, mut bits) = (Vec::<u32>::new(), 0_i64, 0);
    for byte in text.bytes() {
        let group = i64::from(byte.checked_sub(b'0').filter(|&group| group < 64 && bits < 40)?);
        (value, bits) = (value | (group & 31) << bits, bits + 5);
        if group & 32 == 0 {
            let earlier = if counts.len() > 2 { i64::from(counts[counts.len() - 2]) } else { 0 };
            counts.push((value - ((group >> 4) << bits) + earlier).try_into().ok()?);
            (value, bits) = (0, 0);
        }
    }
    (bits == 0).then_some(counts)
}

/// The stated folder, or the first of the usual ones that has the first image.
fn folder_of(annotations: &Path, options: &OpenOptions, first: Option<&String>) -> Result<PathBuf> {
    let here = std::path::absolute(annotations)?.with_file_name("");
    let stem = annotations.file_stem().unwrap_or_default().to_string_lossy();
    let split = stem.rsplit('_').next().unwrap_or_default();
    let below = [format!("images/{split}"), split.to_owned(), "images".to_owned(), "data".to_owned(), String::new()];
    let usual = here.ancestors().take(2).flat_map(|root| below.iter().map(move |below| root.join(below)));
    let candidates: Vec<_> = options.images.clone().map_or_else(|| usual.collect(), |stated| vec![stated]);
    let found = candidates.into_iter().find(|folder| first.is_none_or(|name| folder.join(name).is_file()));
    // A folder named like the file may hold masks, under the names of the images.
    let rival = found.iter().filter(|folder| options.images.is_none() && folder.ends_with(split) && split != "images");
    let mut rivals = rival.map(|folder| (folder, folder.with_file_name("images")));
    if let Some((one, other)) = rivals.find(|(_, other)| first.is_some_and(|name| other.join(name).is_file())) {
        let (one, other) = (one.display(), other.display());
        return Err(Error::invalid(format!(
            "both {one} and {other} could hold the images; pass images= the right one"
        )));
    }
    found.ok_or_else(|| {
        let name = first.map_or("", String::as_str);
        let place = options.images.as_ref().map_or("near it".to_owned(), |stated| format!("in {}", stated.display()));
        Error::new(ErrorKind::NotFound, format!("the image {name:?} is not {place}; pass images= its folder"))
    })
}
