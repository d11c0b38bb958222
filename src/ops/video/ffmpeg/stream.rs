//! The packets of a file's video, taken out of its container.

use std::ffi::{CStr, c_int, c_void};
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::marker::PhantomData;
use std::ptr::null_mut;

use super::Owned;
use super::abi::{self, CodecParameters, END_OF_FILE, FormatContext, IoContext, NO_TIME};
use super::library::Ffmpeg;
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;

/// Only these are opened. None of them refers to other files, as playlists and concatenation scripts do.
const CONTAINERS: &CStr = c"mov,matroska,avi,mpegts,mpeg,flv,ivf,ogg,asf,h264,hevc,m4v,mpegvideo";
const BUFFER_BYTES: usize = 32 << 10;
const VIDEO: c_int = 0;
const COVER_ART: c_int = 0x400;
const DISCARD_ALL: c_int = 48;
const DISPLAY_MATRIX: c_int = 5;

pub(in crate::ops::video) struct Packet(pub(super) Owned<abi::Packet>);

impl Packet {
    fn fields(&self) -> &abi::Packet {
        // SAFETY: this owns the packet, which is not null.
        unsafe { &*self.0.0 }
    }

    /// The packet's bytes, which are never empty.
    pub(in crate::ops::video) fn data(&self) -> &[u8] {
        // SAFETY: the packet holds a reference to that many bytes.
        unsafe { std::slice::from_raw_parts(self.fields().data, self.fields().size as usize) }
    }

    pub(in crate::ops::video) fn time(&self) -> Option<i64> {
        Some(self.fields().pts).filter(|&time| time != NO_TIME)
    }

    pub(in crate::ops::video) fn decoding_time(&self) -> Option<i64> {
        Some(self.fields().dts).filter(|&time| time != NO_TIME)
    }

    pub(in crate::ops::video) fn is_key(&self) -> bool {
        self.fields().flags & 1 != 0
    }

    /// Whether it is there only for later frames to refer to.
    pub(in crate::ops::video) fn is_discarded(&self) -> bool {
        self.fields().flags & 4 != 0
    }
}

pub(in crate::ops::video) struct Stream {
    /// The packets, in the order of decoding.
    pub(in crate::ops::video) packets: Vec<Packet>,
    pub(in crate::ops::video) codec: String,
    pub(in crate::ops::video) container: String,
    pub(in crate::ops::video) seconds_per_tick: f64,
    pub(super) parameters: Owned<CodecParameters>,
    pub(super) display_matrix: Option<[i32; 9]>,
}

unsafe extern "C" fn read(file: *mut c_void, out: *mut u8, size: c_int) -> c_int {
    // SAFETY: `file` is the cursor of an `Input`, and FFmpeg has room for `size` bytes at `out`.
    let (file, out) =
        unsafe { (&mut *file.cast::<Cursor<&[u8]>>(), std::slice::from_raw_parts_mut(out, size.max(0) as usize)) };
    file.read(out).ok().filter(|&count| count > 0).map_or(END_OF_FILE, |count| count as c_int)
}

unsafe extern "C" fn seek(file: *mut c_void, offset: i64, whence: c_int) -> i64 {
    const SIZE: c_int = 0x10000;
    // SAFETY: `file` is the cursor of an `Input`.
    let file = unsafe { &mut *file.cast::<Cursor<&[u8]>>() };
    let to = match whence & (SIZE | 3) {
        libc::SEEK_SET if offset >= 0 => SeekFrom::Start(offset as u64),
        libc::SEEK_CUR => SeekFrom::Current(offset),
        libc::SEEK_END => SeekFrom::End(offset),
        SIZE => return file.get_ref().len() as i64,
        _ => return -1,
    };
    file.seek(to).map_or(-1, |at| at as i64)
}

/// Bytes as a file for FFmpeg.
struct Input<'a> {
    ffmpeg: &'static Ffmpeg,
    context: Owned<IoContext>,
    _file: PhantomData<&'a mut ()>,
}

impl<'a> Input<'a> {
    fn new(ffmpeg: &'static Ffmpeg, file: &'a mut Cursor<&[u8]>) -> Result<Self> {
        // SAFETY: the context takes over the buffer, and the borrow keeps the cursor in place for as long as it lives.
        unsafe {
            let mut buffer = Owned::new((ffmpeg.av_malloc)(BUFFER_BYTES), ffmpeg.av_freep)?;
            let opaque = std::ptr::from_mut(file).cast();
            let context =
                (ffmpeg.avio_alloc_context)(buffer.0, BUFFER_BYTES as c_int, 0, opaque, read, null_mut(), seek);
            let context = Owned::new(context, ffmpeg.avio_context_free)?;
            buffer.0 = null_mut();
            Ok(Self { ffmpeg, context, _file: PhantomData })
        }
    }
}

impl Drop for Input<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer, which FFmpeg may have replaced, is the caller's to free.
        unsafe { (self.ffmpeg.av_freep)(&raw mut (*self.context.0).buffer) }
    }
}

struct Container<'a> {
    // Closed before its input is.
    context: Owned<FormatContext>,
    input: Input<'a>,
}

impl<'a> Container<'a> {
    fn open(input: Input<'a>) -> Result<Self> {
        let ffmpeg = input.ffmpeg;
        // SAFETY: the context is fresh and the strings are constants. If opening fails, it frees and nulls the context.
        unsafe {
            let mut context = Owned::new((ffmpeg.avformat_alloc_context)(), ffmpeg.avformat_close_input)?;
            for (name, value) in [(c"format_whitelist", CONTAINERS), (c"protocol_whitelist", c"none")] {
                if (ffmpeg.av_opt_set)(context.0.cast(), name.as_ptr(), value.as_ptr(), 0) < 0 {
                    return Err(Error::internal("FFmpeg cannot be kept from opening other files"));
                }
            }
            (*context.0).pb = input.context.0;
            match (ffmpeg.avformat_open_input)(&raw mut context.0, c"".as_ptr(), null_mut(), null_mut()) {
                0.. => Ok(Self { context, input }),
                code => Err(Error::data(format!(
                    "this is not a whole video in MP4, MOV, WebM, Matroska, AVI, MPEG, FLV or the like ({}); \
                     restore it, or leave it out",
                    ffmpeg.describe(code)
                ))),
            }
        }
    }

    /// More may appear while packets are read.
    fn streams(&self) -> &[*mut u8] {
        // SAFETY: the context is open, and has that many.
        unsafe {
            let FormatContext { nb_streams, streams, .. } = *self.context.0;
            if nb_streams == 0 { &[] } else { std::slice::from_raw_parts(streams, nb_streams as usize) }
        }
    }

    fn parameters(&self, stream: usize) -> &CodecParameters {
        // SAFETY: the layout is that of this release, and every stream has parameters.
        unsafe { &**self.streams()[stream].add(self.input.ffmpeg.layout.codecpar).cast::<*const CodecParameters>() }
    }

    /// The first video, if there is one yet. The other streams are then passed over.
    fn choose(&self) -> Option<usize> {
        let flags =
            |stream: usize| self.streams()[stream].wrapping_add(self.input.ffmpeg.layout.disposition).cast::<c_int>();
        let mut all = 0..self.streams().len();
        // SAFETY: the layout is that of this release, and `discard` is for the caller to set.
        unsafe {
            let chosen =
                all.clone().find(|&nth| self.parameters(nth).codec_type == VIDEO && *flags(nth) & COVER_ART == 0)?;
            all.by_ref().filter(|&nth| nth != chosen).for_each(|nth| *flags(nth).add(1) = DISCARD_ALL);
            Some(chosen)
        }
    }

    fn next_packet(&mut self) -> Result<Option<Packet>> {
        let ffmpeg = self.input.ffmpeg;
        // SAFETY: the context is open, and the packet is fresh.
        let (code, packet) = unsafe {
            let packet = Owned::new((ffmpeg.av_packet_alloc)(), ffmpeg.av_packet_free)?;
            ((ffmpeg.av_read_frame)(self.context.0, packet.0), packet)
        };
        match code {
            0.. => Ok(Some(Packet(packet))),
            END_OF_FILE => Ok(None),
            _ => Err(Error::data(format!(
                "this video is damaged ({}); restore it, or leave it out",
                ffmpeg.describe(code)
            ))),
        }
    }

    fn describe(&self, stream: usize, packets: Vec<Packet>) -> Result<Stream> {
        let (ffmpeg, source, fields) = (self.input.ffmpeg, self.parameters(stream), self.streams()[stream]);
        // SAFETY: the context is open, the layout is that of this release, and the names are static strings.
        unsafe {
            let parameters = Owned::new((ffmpeg.avcodec_parameters_alloc)(), ffmpeg.avcodec_parameters_free)?;
            if (ffmpeg.avcodec_parameters_copy)(parameters.0, source) < 0 {
                return Err(std::io::Error::from(std::io::ErrorKind::OutOfMemory).into());
            }
            let [seconds, ticks] = *fields.add(ffmpeg.layout.time_base).cast::<[c_int; 2]>();
            let matrix = ffmpeg.av_stream_get_side_data.map(|side_data| side_data(fields, DISPLAY_MATRIX, null_mut()));
            Ok(Stream {
                packets,
                codec: CStr::from_ptr((ffmpeg.avcodec_get_name)(source.codec_id)).to_string_lossy().into_owned(),
                container: CStr::from_ptr(*(*self.context.0).iformat).to_string_lossy().into_owned(),
                seconds_per_tick: f64::from(seconds) / f64::from(ticks),
                parameters,
                display_matrix: matrix.and_then(|matrix| matrix.as_ref().copied()),
            })
        }
    }
}

impl Stream {
    pub(in crate::ops::video) fn read(bytes: &[u8]) -> Result<Self> {
        let ffmpeg = Ffmpeg::get()?;
        let mut file = Cursor::new(bytes);
        if bytes.is_empty() {
            return Err(Error::data("this video file is empty; restore it, or leave it out"));
        }
        let mut container = Container::open(Input::new(ffmpeg, &mut file)?)?;
        let (mut chosen, mut packets) = (container.choose(), Vec::new());
        while let Some(packet) = container.next_packet()? {
            check_cancelled()?;
            chosen = chosen.or_else(|| container.choose());
            if chosen == Some(packet.fields().stream_index as usize) && packet.fields().size > 0 {
                packets.push(packet);
            }
        }
        let chosen = chosen.filter(|_| !packets.is_empty());
        container.describe(chosen.ok_or_else(|| Error::data("this file has no video in it; leave it out"))?, packets)
    }
}
