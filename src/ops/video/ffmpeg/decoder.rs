//! From packets to frames, and from those to RGB.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};

use super::Owned;
use super::abi::{self, AGAIN, END_OF_FILE};
use super::library::Ffmpeg;
use super::stream::Stream;
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;
use crate::ops::image::frames::{Frame, check_pixels};

const RGB24: c_int = 2;
const BICUBIC: c_int = 4;
const UNSTATED_RANGE: i64 = 0;
const FULL_RANGE: i64 = 2;
const DISPLAY_MATRIX: c_int = 6;
const SKIP_NON_REFERENCES: i64 = 8;
const EXPLODE: i64 = 8;
/// After a key frame of an open group, H.264 may for this long name earlier frames, only to let go of them.
const PACKETS_TO_RECOVER: usize = 64;
/// The converter writes whole groups of pixels, also past the end of a row.
const PIXELS_IN_A_GROUP: usize = 16;

/// The width, the height, the pixel format, the matrix and the range.
type Kind = (c_int, c_int, c_int, i64, i64);

struct Converter {
    ffmpeg: &'static Ffmpeg,
    context: *mut c_void,
    kind: Kind,
    pixels: Pooled,
}

impl Converter {
    /// A converter with the settings of the `ffmpeg` command, so that it gives the same pixels.
    fn new(ffmpeg: &'static Ffmpeg, kind: Kind) -> Result<Self> {
        let (width, height, format, matrix, range) = kind;
        let pixels = Pooled::new(((width as usize).next_multiple_of(PIXELS_IN_A_GROUP) * height as usize + 64) * 3)?;
        // SAFETY: the arguments are plain numbers, and the tables are static.
        unsafe {
            let none = null_mut();
            let context =
                (ffmpeg.sws_getContext)(width, height, format, width, height, RGB24, BICUBIC, none, none, none);
            if context.is_null() {
                return Err(Error::data("FFmpeg cannot turn the pixels of this video into RGB; convert it"));
            }
            let table = (ffmpeg.sws_getCoefficients)(matrix as c_int);
            let mut is_full = (range == FULL_RANGE).into();
            if range == UNSTATED_RANGE {
                // The pixel format then decides, and grey is full. The other results need somewhere to go.
                let mut unused = 0_usize;
                let other = (&raw mut unused).cast();
                (ffmpeg.sws_getColorspaceDetails)(context, other, &raw mut is_full, other, other, other, other, other);
            }
            (ffmpeg.sws_setColorspaceDetails)(context, table, is_full, table, 1, 0, 1 << 16, 1 << 16);
            Ok(Self { ffmpeg, context, kind, pixels })
        }
    }
}

impl Drop for Converter {
    fn drop(&mut self) {
        // SAFETY: this alone owns the context.
        unsafe { (self.ffmpeg.sws_freeContext)(self.context) }
    }
}

/// The EXIF orientation that does what a display matrix asks, if it turns by right angles.
fn orientation([a, b, _, c, d, ..]: [i32; 9]) -> u8 {
    match [a, b, c, d].map(i32::signum) {
        [-1, 0, 0, 1] => 2,
        [-1, 0, 0, -1] => 3,
        [1, 0, 0, -1] => 4,
        [0, 1, 1, 0] => 5,
        [0, 1, -1, 0] => 6,
        [0, -1, -1, 0] => 7,
        [0, -1, 1, 0] => 8,
        _ => 1,
    }
}

/// Whether a packet of H.264 makes a clean start. Its units follow their lengths, or else start codes.
fn has_idr_slice(packet: &[u8]) -> bool {
    let is_idr = |unit: &[u8]| unit.first().is_some_and(|kind| kind & 0x1f == 5);
    let (mut rest, mut found) = (packet, false);
    while let Some((length, more)) = rest.split_first_chunk() {
        let Some((unit, later)) = more.split_at_checked(u32::from_be_bytes(*length) as usize) else { break };
        (rest, found) = (later, found || is_idr(unit));
    }
    if rest.is_empty() {
        found
    } else {
        memchr::memmem::find_iter(packet, b"\0\0\x01").any(|at| is_idr(&packet[at + 3..]))
    }
}

pub(in crate::ops::video) struct Decoder {
    ffmpeg: &'static Ffmpeg,
    context: Owned<c_void>,
    frame: Owned<abi::Frame>,
    converter: Option<Converter>,
    codec: String,
    display_matrix: Option<[i32; 9]>,
    max_pixels: u64,
    last_run: Option<Run>,
}

/// How decoding ended.
enum Run {
    Finished,
    Broken,
}

/// Is shown each frame, with the number of its packet, and says whether to go on.
type Visit<'a> = &'a mut dyn FnMut(&mut Decoder, usize) -> Result<bool>;

impl Decoder {
    pub(in crate::ops::video) fn new(stream: &Stream, max_pixels: u64) -> Result<Self> {
        let (ffmpeg, codec, display_matrix) = (Ffmpeg::get()?, stream.codec.clone(), stream.display_matrix);
        // SAFETY: the stream's parameters are alive, and the context is fresh.
        unsafe {
            let found = (ffmpeg.avcodec_find_decoder)((*stream.parameters.0).codec_id);
            if found.is_null() {
                let codec = if codec == "none" { "of this video, which it does not know" } else { &codec };
                return Err(Error::data(format!("this FFmpeg cannot decode the codec {codec}; convert the video")));
            }
            let context = Owned::new((ffmpeg.avcodec_alloc_context3)(found), ffmpeg.avcodec_free_context)?;
            let frame = Owned::new((ffmpeg.av_frame_alloc)(), ffmpeg.av_frame_free)?;
            let decoder =
                Self { ffmpeg, context, frame, converter: None, codec, display_matrix, max_pixels, last_run: None };
            decoder.check((ffmpeg.avcodec_parameters_to_context)(decoder.context.0, stream.parameters.0))?;
            // The rows of a batch run side by side, which wastes less than threads within a clip.
            decoder.set(c"threads", 1);
            decoder.set(c"err_detect", EXPLODE);
            // H.264 then holds back as many frames as the standard allows, and never drops one that comes late.
            decoder.set(c"strict", (decoder.codec == "h264").into());
            // It counts padding too. Our own check, which names the remedy, should be the one that fails.
            decoder.set(c"max_pixels", (4 * max_pixels.max(1 << 24)).min(i32::MAX as u64) as i64);
            decoder.check((ffmpeg.avcodec_open2)(decoder.context.0, found, null_mut())).map(|()| decoder)
        }
    }

    fn set(&self, option: &CStr, value: i64) {
        // SAFETY: the context is alive.
        unsafe { (self.ffmpeg.av_opt_set_int)(self.context.0, option.as_ptr(), value, 0) };
    }

    fn get(&self, option: &CStr) -> i64 {
        let mut value = 0;
        // SAFETY: the context is alive.
        unsafe { (self.ffmpeg.av_opt_get_int)(self.context.0, option.as_ptr(), 0, &raw mut value) };
        value
    }

    fn damaged(&self, why: &str) -> Error {
        Error::data(format!("this {} video is damaged ({why}); restore it, or leave it out", self.codec))
    }

    fn check(&self, code: c_int) -> Result<()> {
        if code < 0 { Err(self.damaged(&self.ffmpeg.describe(code))) } else { Ok(()) }
    }

    /// Whether this is a key frame of H.264 that makes no clean start.
    pub(in crate::ops::video) fn starts_openly(&self, stream: &Stream, packet: usize) -> bool {
        self.codec == "h264" && !has_idr_slice(stream.packets[packet].data())
    }

    /// Decodes these packets afresh. Each comes with whether it is needed only if others refer to it.
    pub(in crate::ops::video) fn run(
        &mut self,
        stream: &mut Stream,
        packets: impl Iterator<Item = (usize, bool)>,
        visit: Visit,
    ) -> Result<()> {
        match self.last_run {
            // SAFETY: the context is open.
            Some(Run::Finished) => unsafe { (self.ffmpeg.avcodec_flush_buffers)(self.context.0) },
            // Since FFmpeg 7, a flush leaves the frames that HEVC has ready, and they would pass for the new ones.
            Some(Run::Broken) => *self = Self::new(stream, self.max_pixels)?,
            None => {}
        }
        self.last_run = Some(Run::Broken);
        let mut excused = 0;
        for (done, (nth, may_skip)) in packets.enumerate() {
            check_cancelled()?;
            if done == 0 && self.starts_openly(stream, nth) {
                excused = PACKETS_TO_RECOVER;
            }
            // Damage to the pixels still shows in the frame's flags.
            self.set(c"err_detect", if done < excused { 0 } else { EXPLODE });
            self.set(c"skip_frame", if may_skip { SKIP_NON_REFERENCES } else { 0 });
            let packet = stream.packets[nth].0.0;
            // SAFETY: the stream is borrowed, and owns the packet. A frame gets its packet's time, which so tells whose
            // it is.
            self.check(unsafe {
                let time = std::mem::replace(&mut (*packet).pts, nth as i64);
                let code = (self.ffmpeg.avcodec_send_packet)(self.context.0, packet);
                (*packet).pts = time;
                code
            })?;
            if !self.receive(visit)? {
                return Ok(());
            }
        }
        // SAFETY: the context is open, and a null packet ends the stream.
        self.check(unsafe { (self.ffmpeg.avcodec_send_packet)(self.context.0, null()) })?;
        self.last_run = Some(if self.receive(visit)? { Run::Finished } else { Run::Broken });
        Ok(())
    }

    fn receive(&mut self, visit: Visit) -> Result<bool> {
        loop {
            // SAFETY: both are alive, and the layout is that of this release.
            let (code, packet, faults) = unsafe {
                let code = (self.ffmpeg.avcodec_receive_frame)(self.context.0, self.frame.0);
                let faults = self.frame.0.byte_add(self.ffmpeg.layout.decode_error_flags).cast::<c_int>();
                (code, (*self.frame.0).pts as usize, *faults)
            };
            if code == AGAIN || code == END_OF_FILE {
                return Ok(true);
            }
            self.check(code)?;
            if faults != 0 {
                return Err(self.damaged("a part of a frame is missing"));
            }
            if !visit(self, packet)? {
                return Ok(false);
            }
        }
    }

    /// The frame that is being visited.
    pub(in crate::ops::video) fn rgb(&mut self) -> Result<Frame<'_>> {
        // SAFETY: the frame is alive, and side data of this kind is nine numbers.
        let (frame, matrix) = unsafe {
            let side_data = (self.ffmpeg.av_frame_get_side_data)(self.frame.0, DISPLAY_MATRIX).as_ref();
            (&*self.frame.0, self.display_matrix.or(side_data.map(|side_data| *side_data.data)))
        };
        let (height, width) = (frame.height.max(0) as usize, frame.width.max(0) as usize);
        check_pixels((height, width), self.max_pixels)?;
        let kind = (frame.width, frame.height, frame.format, self.get(c"colorspace"), self.get(c"color_range"));
        let converter = self.converter.take().filter(|converter| converter.kind == kind);
        let converter = self.converter.insert(converter.map_or_else(|| Converter::new(self.ffmpeg, kind), Ok)?);
        let (stored_width, pixels) = (width.next_multiple_of(PIXELS_IN_A_GROUP), converter.pixels.bytes());
        let planes = [pixels.as_mut_ptr(), null_mut(), null_mut(), null_mut()];
        let strides = [3 * stored_width as c_int, 0, 0, 0];
        // SAFETY: the converter was made for frames of this kind, with room for these rows.
        let rows = unsafe {
            let (from, steps) = (frame.data.as_ptr(), frame.linesize.as_ptr());
            (self.ffmpeg.sws_scale)(converter.context, from, steps, 0, frame.height, planes.as_ptr(), strides.as_ptr())
        };
        if rows != frame.height {
            return Err(Error::data("FFmpeg cannot turn a frame of this video into RGB; convert it"));
        }
        Ok(Frame { pixels, height, width, stored_width, channels: 3, orientation: matrix.map_or(1, orientation) })
    }
}
