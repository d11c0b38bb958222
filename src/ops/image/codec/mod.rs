//! Image files to pixels and back. The format comes from the content, and the pixels are those of Pillow.
//!
//! JPEG decodes only the window that is asked for. The other formats decode to a whole [`Raster`], which is then cut.

mod bmp;
mod directory;
mod gif;
mod jpeg;
mod jpeg2000;
mod netpbm;
mod png;
mod raster;
mod tiff;
mod webp;

use std::fmt::Display;

use self::raster::{Purpose, Raster};
use super::gpu::JpegLayout;
pub(crate) use super::gpu::Rect;
use crate::base::endian;
use crate::base::error::{Error, Result, catching};

/// What a file says of itself before any pixel is decoded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) width: usize,
    pub(crate) height: usize,
    format: Format,
}

impl Header {
    pub(crate) fn format(&self) -> &'static str {
        match self.format {
            Format::Jpeg => "jpeg",
            Format::Png => "png",
            Format::WebP => "webp",
            Format::Tiff => "tiff",
            Format::Bmp => "bmp",
            Format::Gif => "gif",
            Format::Netpbm => "netpbm",
            Format::Jpeg2000 => "jpeg2000",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Jpeg,
    Png,
    WebP,
    Tiff,
    Bmp,
    Gif,
    Netpbm,
    Jpeg2000,
}

impl Format {
    fn of(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            [0xFF, 0xD8, 0xFF, ..] => Self::Jpeg,
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1A, b'\n', ..] => Self::Png,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::WebP,
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Tiff,
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Self::Gif,
            _ if jpeg2000::has_magic(bytes) => Self::Jpeg2000,
            _ if bmp::has_magic(bytes) => Self::Bmp,
            _ if netpbm::has_magic(bytes) => Self::Netpbm,
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Jpeg => "JPEG",
            Self::Png => "PNG",
            Self::WebP => "WebP",
            Self::Tiff => "TIFF",
            Self::Bmp => "BMP",
            Self::Gif => "GIF",
            Self::Netpbm => "NETPBM",
            Self::Jpeg2000 => "JPEG 2000",
        }
    }

    fn cut_short(self) -> Error {
        Error::data(format!("the {} image is cut short; download or copy it again", self.name()))
    }

    fn damaged(self, cause: impl Display) -> Error {
        Error::data(format!("the {} image is damaged ({}); replace it", self.name(), cause.to_string().trim()))
    }

    fn unsupported(self, kind: impl Display) -> Error {
        Error::data(format!("{kind} {} is not supported; convert the image to PNG or 8-bit JPEG", self.name()))
    }

    /// For a crate's error that does not tell damage from a kind of file that the crate lacks.
    fn unreadable(self, cause: impl Display) -> Error {
        let name = self.name();
        Error::data(format!("the {name} image is damaged or not supported ({cause}); replace it, or convert it to PNG"))
    }

    fn catching<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catching(|panic| self.damaged(panic), work)
    }
}

/// Whether `bytes` start as a file of one of the formats does.
pub(crate) fn is_image(bytes: &[u8]) -> bool {
    Format::of(bytes).is_some()
}

/// Reads the format and the size, which is not empty. Allocates nothing in proportion to that size.
pub(crate) fn header(bytes: &[u8]) -> Result<Header> {
    let format = Format::of(bytes).ok_or_else(|| not_an_image(bytes))?;
    let (width, height) = format.catching(|| match format {
        Format::Jpeg => jpeg::size(bytes),
        Format::Png => png::size(bytes),
        Format::WebP => webp::size(bytes),
        Format::Tiff => tiff::size(bytes),
        Format::Bmp => bmp::size(bytes),
        Format::Gif => gif::size(bytes),
        Format::Netpbm => netpbm::size(bytes),
        Format::Jpeg2000 => jpeg2000::size(bytes),
    })?;
    // With sides of 31 bits, the product cannot overflow.
    if [width, height].iter().any(|&side| side == 0 || i32::try_from(side).is_err()) {
        return Err(format.damaged(format!("it claims {width}x{height} pixels")));
    }
    Ok(Header { width, height, format })
}

/// The EXIF orientation, from 1 to 8; 1 if it is absent or unreadable. [`decode`] never applies it.
pub(crate) fn orientation(bytes: &[u8], header: &Header) -> u8 {
    let exif = match header.format {
        Format::Jpeg => jpeg::exif(bytes),
        Format::Png => png::exif(bytes),
        Format::WebP => webp::exif(bytes),
        Format::Tiff => Some(bytes),
        _ => None,
    };
    exif.and_then(directory::orientation).unwrap_or(1)
}

/// `None` unless this is a JPEG file that a GPU decodes as we do, and that shows no damage short of being decoded.
pub(crate) fn plain_jpeg(bytes: &[u8], header: &Header) -> Option<JpegLayout> {
    (header.format == Format::Jpeg).then(|| jpeg::plain_layout(bytes))?
}

/// Fills `out` with `window` of the first frame, as rows of grey, RGB or RGBA pixels for 1, 3 or 4 `channels`.
pub(crate) fn decode(bytes: &[u8], header: &Header, channels: usize, window: Rect, out: &mut [u8]) -> Result<()> {
    let is_inside = window.top + window.height <= header.height && window.left + window.width <= header.width;
    let fits = !out.is_empty() && out.len() == window.height * window.width * channels;
    if !(is_inside && fits && matches!(channels, 1 | 3 | 4)) {
        return Err(Error::internal(format!("{window:?} of {header:?} is not {} bytes", out.len())));
    }
    header.format.catching(|| {
        if header.format == Format::Jpeg {
            return jpeg::decode(bytes, channels, window, out);
        }
        raster(bytes, header, Purpose::Colours)?.write_window(header.width, channels, window, out);
        Ok(())
    })
}

/// Fills `out` with the palette indices or grey values of a segmentation mask, as they are stored.
pub(crate) fn decode_classes(bytes: &[u8], header: &Header, out: &mut [u8]) -> Result<()> {
    if out.len() != header.width * header.height {
        return Err(Error::internal(format!("the mask of {header:?} is not {} bytes", out.len())));
    }
    header.format.catching(|| raster(bytes, header, Purpose::Classes)?.write_classes(header.width, out))
}

/// Encodes rows of grey or RGB pixels.
pub(crate) fn encode_jpeg(pixels: &[u8], height: usize, width: usize, channels: usize, quality: u8) -> Result<Vec<u8>> {
    jpeg::encode(pixels, height, width, channels, quality)
}

/// Encodes rows of grey or RGB pixels, with or without alpha.
pub(crate) fn encode_png(pixels: &[u8], height: usize, width: usize, channels: usize) -> Result<Vec<u8>> {
    png::encode(pixels, height, width, channels)
}

fn raster(bytes: &[u8], header: &Header, purpose: Purpose) -> Result<Raster> {
    let raster = match header.format {
        Format::Jpeg => jpeg::raster(bytes, header),
        Format::Png => png::decode(bytes, header, purpose),
        Format::WebP => webp::decode(bytes, header),
        Format::Tiff => tiff::decode(bytes, header, purpose),
        Format::Bmp => bmp::decode(bytes),
        Format::Gif => gif::decode(bytes, header),
        Format::Netpbm => netpbm::decode(bytes, purpose),
        Format::Jpeg2000 => jpeg2000::decode(bytes, header, purpose),
    }?;
    if raster.samples.len() != header.width * header.height * raster.layout.samples() {
        return Err(header.format.damaged("its pixels do not have the size in its header"));
    }
    Ok(raster)
}

fn not_an_image(bytes: &[u8]) -> Error {
    let start = bytes[..bytes.len().min(512)].to_ascii_lowercase();
    let start = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&start).trim_ascii_start();
    let has = |text: &str| memchr::memmem::find(start, text.as_bytes()).is_some();
    let other = |name| format!("{name} is not supported; convert the file to PNG or JPEG");
    Error::data(match bytes {
        [] => "the image is empty (0 bytes); download or copy it again".to_owned(),
        [_, _, _, _, b'f', b't', b'y', b'p', ..] if has("avif") || has("avis") => other("AVIF"),
        [_, _, _, _, b'f', b't', b'y', b'p', ..] if has("heic") || has("heix") || has("mif1") => other("HEIC"),
        [0xFF, 0x0A, ..] | [0, 0, 0, 12, b'J', b'X', b'L', b' ', ..] => other("JPEG XL"),
        [b'8', b'B', b'P', b'S', ..] => other("Photoshop's PSD"),
        [b'%', b'P', b'D', b'F', ..] => other("PDF"),
        [b'P', b'7', b'\n', ..] => other("PAM"),
        [b'P', b'f' | b'F', b'\n', ..] => other("PFM"),
        [0x76, 0x2F, 0x31, 0x01, ..] => other("OpenEXR"),
        _ if bytes.get(128..132) == Some(b"DICM") => other("DICOM"),
        _ if start.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer, not an image; run `git lfs pull` to fetch the image".to_owned()
        }
        _ if start.starts_with(b"<") && has("<svg") && !has("<html") => other("SVG"),
        _ if start.starts_with(b"<") => {
            "this is HTML or XML, not an image: probably the error page of a failed download; fetch it again".to_owned()
        }
        _ => format!(
            "this is not an image ({}); the formats are JPEG, PNG, WebP, TIFF, BMP, GIF, NETPBM and \
             JPEG 2000",
            crate::ops::files::quote_start(bytes)
        ),
    })
}

/// The unsigned integer of `len` bytes at `at`, with the most significant first.
fn big_endian(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(endian::big_endian(bytes.get(at..)?.get(..len)?) as usize)
}

/// The unsigned integer of `len` bytes at `at`, with the least significant first.
fn little_endian(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..len)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
}
