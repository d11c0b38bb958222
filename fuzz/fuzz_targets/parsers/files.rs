//! Inputs that are files of a stated format.

use std::fs;

use arrowfeed::image::{self, BoxFormat};
use arrowfeed::{Dataset, Format, OpenOptions, Result, col};

use crate::{MOST_ROWS, SCRATCH, checksums, load, read, set_variable};

/// Parts the files of an input.
const BORDER: &[u8] = b"\n--next file--\n";

pub struct Layout {
    pub format: Format,
    pub names: &'static [&'static str],
}

impl Layout {
    /// The bits of `way`, from the lowest: two for the order, one for mapping, two for the cache, three for options.
    pub fn read(&self, way: u8, content: &[u8]) -> Result<()> {
        let border = content.windows(BORDER.len()).position(|own| own == BORDER);
        let (first, second) =
            border.map_or((content, None), |at| (&content[..at], Some(&content[at + BORDER.len()..])));
        let (mut first, folder) = (first.to_vec(), SCRATCH.join("data"));
        match self.format {
            Format::TfRecord => _ = checksums::tfrecord(&mut first),
            Format::WebDataset => checksums::tar(&mut first),
            // These name other files, which must lie in the folder.
            Format::Coco | Format::Mds if first.contains(&b'/') || first.contains(&b'\\') => return Ok(()),
            _ => {}
        }
        fs::create_dir_all(&folder)?;
        for (name, content) in self.names.iter().zip([Some(&first[..]), second]) {
            content.map(|content| fs::write(folder.join(name), content)).transpose()?;
        }
        // Without room, rows are read in place. A little room holds an index, but not the rows.
        set_variable("ARROWFEED_CACHE_LIMIT", ["64MB", "64MB", "100kB", "0"][usize::from(way >> 3 & 3)]);
        // The sanitiser sees the end of a file only if that is not mapped.
        let options = self.options(way >> 5).format(self.format).mmap(way & 4 == 0);
        let source = if self.format == Format::Mds { folder } else { folder.join(self.names[0]) };
        let mut dataset = Dataset::open_with([source], &options)?;
        if self.format == Format::Coco {
            let sample = image::decode(col("image")).max_pixels(1 << 16).boxes(col("boxes"), BoxFormat::Xyxy);
            dataset = dataset.map("image", sample.masks(col("segmentation")))?;
        }
        match way & 3 {
            1 | 2 if dataset.len()? <= MOST_ROWS => load(&dataset, 7),
            // Rows in memory, in batches that are large enough for the pool.
            3 => load(&Dataset::from_arrow(dataset.schema(), read(&dataset.limit(64)?)?)?.repeat(200)?, 600),
            _ => read(&dataset).map(drop),
        }
    }

    fn options(&self, choice: u8) -> OpenOptions {
        let options = OpenOptions::default();
        match (self.format, choice) {
            (Format::Coco, _) => options.images(SCRATCH.join("data")),
            (Format::Raw, _) => {
                options.dtype(["uint16", "int32", "uint8", "int64"][usize::from(choice & 3)]).row_length(3)
            }
            (Format::Csv, 1) => options.separator(';').decimal(',').day_first(true),
            (Format::Csv, 2) => options.quote(None).header(false).skip_rows(1),
            (Format::Json | Format::Lmdb, 1) => options.field("data"),
            (Format::Csv | Format::Json | Format::Text, 6) => options.encoding("shift_jis"),
            (Format::Csv | Format::Json | Format::Text, 7) => options.encoding("utf-16be"),
            (Format::Numpy, 1) => options.per_file(true),
            _ => options,
        }
    }
}
