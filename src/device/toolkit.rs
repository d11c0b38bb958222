//! Finding the libraries of the CUDA toolkit, which only some operators need.

use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

use super::driver::{cuda_release, failure, guard_exit};
use crate::base::error::Result;
use crate::base::library::{locate, open};

static OFFERED: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names folders that are tried after the system's, such as those of NVIDIA's wheels.
pub fn offer_cuda_libraries(folders: Vec<PathBuf>) {
    OFFERED.get_or_init(|| folders);
}

pub(super) struct ToolkitLibrary {
    /// What needs it.
    pub(super) purpose: &'static str,
    pub(super) name: &'static str,
    /// The library's major version in CUDA 13 and in CUDA 12.
    pub(super) versions: [u32; 2],
}

impl ToolkitLibrary {
    /// The latest release that the driver can run, which stays in `loaded`.
    pub(super) fn load<T>(
        &self,
        loaded: &'static OnceLock<T>,
        bind: fn(Vec<Library>) -> Result<T, String>,
    ) -> Result<&'static T> {
        if let Some(known) = loaded.get() {
            return Ok(known);
        }
        let is_older = cuda_release()? < 13;
        let stem = format!("lib{}", self.name.to_lowercase());
        let folders = || [None].into_iter().chain(OFFERED.get().into_iter().flatten().map(|path| Some(&**path)));
        let mut reason = None;
        for &version in &self.versions[usize::from(is_older)..] {
            // The dot and the hyphen keep `libcufftw` out, and let a wheel's hash in.
            let names = [format!("{stem}."), format!("{stem}-")];
            let files = folders().flat_map(|folder| match folder {
                None => vec![locate(None, &stem, version)],
                folder => names.iter().map(|name| locate(folder, name, version)).collect(),
            });
            for file in files.flatten() {
                match open(&file).and_then(|library| bind(vec![library])) {
                    Ok(found) => {
                        guard_exit();
                        return Ok(loaded.get_or_init(|| found));
                    }
                    Err(failure) if reason.is_none() || file.is_absolute() => reason = Some(failure),
                    Err(_) => {}
                }
            }
        }
        let Self { purpose, name, .. } = self;
        let package = format!("nvidia-{}{}", name.to_lowercase(), if is_older { "-cu12" } else { "" });
        Err(failure(format!(
            "{purpose} needs {name}, which could not be loaded ({}); pip install {package}, or put the CUDA toolkit's \
             lib64 on LD_LIBRARY_PATH",
            reason.unwrap_or_default()
        )))
    }
}
