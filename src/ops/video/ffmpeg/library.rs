//! Finding and loading FFmpeg's libraries.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::abi::{CodecParameters, FormatContext, Frame, IoContext, LAYOUTS, Layout, OLDEST, Packet, SideData};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::library::{c_functions, locate, open, symbol};

const VARIABLE: &str = "ARROWFEED_FFMPEG";
const QUIET: c_int = -8;

static OFFERED: OnceLock<PathBuf> = OnceLock::new();

/// Names a folder of FFmpeg's libraries that is tried before the system's, such as the one in PyAV's wheel.
pub fn offer_ffmpeg(folder: PathBuf) {
    OFFERED.get_or_init(|| folder);
}

type Any = *mut c_void;
pub(super) type Read = unsafe extern "C" fn(Any, *mut u8, c_int) -> c_int;
pub(super) type Seek = unsafe extern "C" fn(Any, i64, c_int) -> i64;
type StreamSideData = unsafe extern "C" fn(*const u8, c_int, Any) -> *const [i32; 9];

pub(super) struct Ffmpeg {
    functions: Functions,
    /// Where this is gone, frames carry the same.
    pub(super) av_stream_get_side_data: Option<StreamSideData>,
    pub(super) layout: Layout,
}

impl Deref for Ffmpeg {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

c_functions! {
    pub(super) struct Functions {
        av_log_set_level(c_int);
        av_strerror(c_int, *mut c_char, usize) -> c_int;
        av_malloc(usize) -> Any;
        av_freep(*mut Any);
        av_opt_set(Any, *const c_char, *const c_char, c_int) -> c_int;
        av_opt_set_int(Any, *const c_char, i64, c_int) -> c_int;
        av_opt_get_int(Any, *const c_char, c_int, *mut i64) -> c_int;
        avio_alloc_context(Any, c_int, c_int, Any, Read, Any, Seek) -> *mut IoContext;
        avio_context_free(*mut *mut IoContext);
        avformat_alloc_context() -> *mut FormatContext;
        avformat_open_input(*mut *mut FormatContext, *const c_char, Any, Any) -> c_int;
        avformat_close_input(*mut *mut FormatContext);
        av_read_frame(*mut FormatContext, *mut Packet) -> c_int;
        av_packet_alloc() -> *mut Packet;
        av_packet_free(*mut *mut Packet);
        avcodec_parameters_alloc() -> *mut CodecParameters;
        avcodec_parameters_copy(*mut CodecParameters, *const CodecParameters) -> c_int;
        avcodec_parameters_free(*mut *mut CodecParameters);
        avcodec_get_name(c_int) -> *const c_char;
        avcodec_find_decoder(c_int) -> Any;
        avcodec_alloc_context3(Any) -> Any;
        avcodec_parameters_to_context(Any, *const CodecParameters) -> c_int;
        avcodec_open2(Any, Any, Any) -> c_int;
        avcodec_send_packet(Any, *const Packet) -> c_int;
        avcodec_receive_frame(Any, *mut Frame) -> c_int;
        avcodec_flush_buffers(Any);
        avcodec_free_context(*mut Any);
        av_frame_alloc() -> *mut Frame;
        av_frame_free(*mut *mut Frame);
        av_frame_get_side_data(*const Frame, c_int) -> *const SideData;
        sws_getContext(c_int, c_int, c_int, c_int, c_int, c_int, c_int, Any, Any, Any) -> Any;
        sws_getCoefficients(c_int) -> *const c_int;
        sws_getColorspaceDetails(Any, Any, *mut c_int, Any, Any, Any, Any, Any) -> c_int;
        sws_setColorspaceDetails(Any, *const c_int, c_int, *const c_int, c_int, c_int, c_int, c_int) -> c_int;
        sws_scale(Any, *const *const u8, *const c_int, c_int, c_int, *const *mut u8, *const c_int) -> c_int;
        sws_freeContext(Any);
    }
}

/// The error, if any, says why what was found will not do.
fn load_from(folder: Option<&Path>) -> Result<Ffmpeg, Option<String>> {
    let mut reason = None;
    for layout in LAYOUTS {
        let files = locate(folder, "libavformat", layout.avformat).zip(locate(folder, "libswscale", layout.swscale));
        let Some((format, scale)) = files else { continue };
        // avcodec and avutil are reached through these, and so are always the matching ones.
        let libraries = match open(&format).and_then(|format| Ok(vec![format, open(&scale)?])) {
            Ok(libraries) => libraries,
            Err(cause) => {
                reason = reason.or(folder.map(|_| cause));
                continue;
            }
        };
        // SAFETY: it takes nothing, and gives a constant.
        let version = unsafe { symbol::<unsafe extern "C" fn() -> c_uint>(&libraries, "avformat_version")?() };
        if version >= OLDEST && version >> 16 == layout.avformat && cfg!(target_pointer_width = "64") {
            let av_stream_get_side_data = symbol(&libraries, "av_stream_get_side_data").ok();
            return Ok(Ffmpeg { functions: Functions::bind(libraries)?, av_stream_get_side_data, layout });
        }
        reason = Some(format!("{} is of another release", format.display()));
    }
    Err(reason)
}

fn load() -> Result<Ffmpeg> {
    let missing = |place: String, reason: Option<String>| {
        let fate = reason.map_or(format!("were not found{place}"), |why| format!("could not be loaded{place} ({why})"));
        let message = format!(
            "video needs the libraries of FFmpeg 4.4 to 9, which {fate}; install them with \
             pip install av, apt install ffmpeg or brew install ffmpeg, or set {VARIABLE} to their folder"
        );
        Error::new(ErrorKind::NotFound, message)
    };
    if let Some(stated) = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from) {
        let found = load_from(Some(&stated))
            .or_else(|reason| load_from(Some(&stated.join("lib"))).map_err(|other| reason.or(other)));
        return found.map_err(|reason| missing(format!(" in {}", stated.display()), reason));
    }
    let commands = std::env::var_os("PATH").unwrap_or_default();
    let commands =
        std::env::split_paths(&commands).filter(|folder| folder.is_absolute() && folder.join("ffmpeg").is_file());
    let beside = commands.map(|folder| Some(folder.with_file_name("lib")));
    let mut reason = None;
    for folder in OFFERED.get().cloned().map(Some).into_iter().chain([None]).chain(beside) {
        match load_from(folder.as_deref()) {
            Ok(found) => return Ok(found),
            Err(failure) => reason = reason.or(failure),
        }
    }
    Err(missing(String::new(), reason))
}

impl Ffmpeg {
    pub(super) fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Ffmpeg> = OnceLock::new();
        // A lock that is held across a fork would never be released, so two threads may both load it.
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        let loaded = load()?;
        // SAFETY: it only sets a number. Failures are reported as errors, and not printed.
        unsafe { (loaded.av_log_set_level)(QUIET) };
        Ok(LOADED.get_or_init(|| loaded))
    }

    pub(super) fn describe(&self, code: c_int) -> String {
        // Older code returns -1 for any fault, which would read as a lack of permission.
        if code == -1 {
            return "invalid data".to_owned();
        }
        let mut text = [0_u8; 128];
        // SAFETY: it writes no more than the given length.
        unsafe { (self.av_strerror)(code, text.as_mut_ptr().cast(), text.len()) };
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().to_lowercase()
    }
}
