//! Progressive, arithmetic and multi-scan JPEG, through zune-jpeg. Every scan touches the whole image.

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::super::Format::Jpeg;
use super::super::Rect;
use super::planes::Planes;
use super::segments::{APP0, DHT, EOI, Frame, SOI, SOS, Segments, standard_huffman_tables};
use crate::base::error::Result;

/// Enough for a scan for each coefficient of each component, and then some; a bound on the time a small file takes.
const MAX_SCANS: usize = 1000;

pub(super) fn decode(bytes: &[u8], frame: &Frame, planes: &mut Planes) -> Result<()> {
    let file = essentials(bytes).ok_or_else(|| Jpeg.cut_short())?;
    // Lenient decoding would paint what is missing grey.
    let options = DecoderOptions::default()
        .set_strict_mode(true)
        .set_max_width(frame.width)
        .set_max_height(frame.height)
        .jpeg_set_max_scans(MAX_SCANS);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&file[..]), options);
    decoder.decode_headers().map_err(|error| Jpeg.damaged(error))?;
    planes.cover(frame, Rect { top: 0, left: 0, height: frame.height, width: frame.width });
    let planes = &mut planes.planes[..frame.components().len()];
    let strides: Vec<_> = planes.iter().map(|plane| plane.stride).collect();
    let mut samples: Vec<_> = planes.iter_mut().map(|plane| &mut plane.samples[..]).collect();
    decoder.raw_output().decode_into_planes_strided(&mut samples, &strides).map_err(|error| Jpeg.damaged(error))
}

/// The file without the metadata and stray bytes that strict decoding objects to; `None` if it has no end marker.
fn essentials(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut file = Vec::with_capacity(bytes.len() + 512);
    let append = |file: &mut Vec<u8>, marker, body: &[u8]| {
        file.extend([0xFF, marker]);
        file.extend((body.len() as u16 + 2).to_be_bytes());
        file.extend_from_slice(body);
    };
    file.extend([0xFF, SOI]);
    append(&mut file, DHT, standard_huffman_tables());
    let mut segments = Segments::new(bytes);
    let mut has_scan = false;
    loop {
        let segment = segments.next()?;
        match segment.marker {
            EOI if has_scan => break,
            EOI | APP0.. => {}
            marker => append(&mut file, marker, segment.body),
        }
        if segment.marker == SOS {
            file.extend_from_slice(segments.skip_data());
            has_scan = true;
        }
    }
    file.extend([0xFF, EOI]);
    Some(file)
}
