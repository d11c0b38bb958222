//! The little of FFmpeg's structs that is read. Each is the start of its namesake, and the same in all releases here.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub(super) const END_OF_FILE: c_int = -0x2046_4f45;
pub(super) const AGAIN: c_int = -libc::EAGAIN;
pub(super) const NO_TIME: i64 = i64::MIN;

/// Where the fields lie that move between releases, in bytes, for 64-bit targets.
///
/// To add a release, print them with `offsetof` from its headers.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) avformat: u32,
    pub(super) swscale: u32,
    /// Offsets within `AVStream`. `discard` follows `disposition`.
    pub(super) codecpar: usize,
    pub(super) time_base: usize,
    pub(super) disposition: usize,
    /// Offsets within `AVFrame`.
    pub(super) decode_error_flags: usize,
}

const NEWEST: Layout =
    Layout { avformat: 63, swscale: 10, codecpar: 16, time_base: 32, disposition: 64, decode_error_flags: 320 };

/// FFmpeg 9, 8, 7, 6, 5 and 4.4.
pub(super) const LAYOUTS: [Layout; 6] = [
    NEWEST,
    Layout { avformat: 62, swscale: 9, ..NEWEST },
    Layout { avformat: 61, swscale: 8, decode_error_flags: 344, ..NEWEST },
    Layout { avformat: 60, swscale: 7, decode_error_flags: 376, ..NEWEST },
    Layout { avformat: 59, swscale: 6, codecpar: 208, time_base: 16, disposition: 48, decode_error_flags: 376 },
    Layout { avformat: 58, swscale: 5, codecpar: 208, time_base: 24, disposition: 56, decode_error_flags: 440 },
];
/// Earlier releases with the same major number have other layouts.
pub(super) const OLDEST: u32 = 58 << 16 | 76 << 8;

#[repr(C)]
pub(super) struct FormatContext {
    class: *const c_void,
    /// A struct that starts with its name.
    pub(super) iformat: *const *const c_char,
    oformat: *const c_void,
    priv_data: *mut c_void,
    pub(super) pb: *mut IoContext,
    ctx_flags: c_int,
    pub(super) nb_streams: c_uint,
    pub(super) streams: *const *mut u8,
}

#[repr(C)]
pub(super) struct IoContext {
    class: *const c_void,
    pub(super) buffer: *mut c_void,
}

#[repr(C)]
pub(super) struct CodecParameters {
    pub(super) codec_type: c_int,
    pub(super) codec_id: c_int,
}

#[repr(C)]
pub(super) struct Packet {
    buf: *mut c_void,
    pub(super) pts: i64,
    pub(super) dts: i64,
    pub(super) data: *const u8,
    pub(super) size: c_int,
    pub(super) stream_index: c_int,
    pub(super) flags: c_int,
}

#[repr(C)]
pub(super) struct Frame {
    pub(super) data: [*const u8; 8],
    pub(super) linesize: [c_int; 8],
    extended_data: *mut c_void,
    pub(super) width: c_int,
    pub(super) height: c_int,
    nb_samples: c_int,
    pub(super) format: c_int,
    /// These differ, but take the same room.
    others: [c_int; 4],
    pub(super) pts: i64,
}

#[repr(C)]
pub(super) struct SideData {
    kind: c_int,
    pub(super) data: *const [i32; 9],
}
