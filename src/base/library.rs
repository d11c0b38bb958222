//! C libraries that are loaded at run time.

use std::path::{Path, PathBuf};

use libloading::Library;

/// Declares a struct with a pointer to each function, and `bind`, which looks them up.
macro_rules! c_functions {
    ($visibility:vis struct $table:ident { $($name:ident($($parameter:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case, reason = "these are the names in C")]
        $visibility struct $table {
            $($visibility $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            _libraries: Vec<libloading::Library>,
        }

        impl $table {
            fn bind(libraries: Vec<libloading::Library>) -> Result<Self, String> {
                Ok(Self {
                    $($name: $crate::base::library::symbol(&libraries, stringify!($name))?,)*
                    _libraries: libraries,
                })
            }
        }
    };
}
pub(crate) use c_functions;

/// The error is the system's reason.
pub(crate) fn open(path: &Path) -> Result<Library, String> {
    // SAFETY: loading runs the library's initialisers, and those of FFmpeg and CUDA have no preconditions.
    unsafe { Library::new(path) }
        .map_err(|error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
}

/// A library's handle also reaches the libraries that it uses.
pub(crate) fn symbol<T: Copy>(libraries: &[Library], name: &str) -> Result<T, String> {
    // SAFETY: each caller names a function with its type from the library's headers, and keeps the libraries loaded.
    let found = libraries.iter().find_map(|library| unsafe { library.get::<T>(name) }.ok());
    found.map(|function| *function).ok_or_else(|| format!("it lacks {name}"))
}

/// The library's file in a folder, where a wheel has added a hash to its name; or the name for the system to look up.
pub(crate) fn locate(folder: Option<&Path>, name: &str, major: u32) -> Option<PathBuf> {
    let version = if cfg!(target_os = "macos") { format!(".{major}.") } else { format!(".so.{major}.") };
    let Some(folder) = folder else {
        return Some(
            format!("{name}{}", version + if cfg!(target_os = "macos") { "dylib" } else { "" })
                .trim_end_matches('.')
                .into(),
        );
    };
    let fits = |file: &str| file.starts_with(name) && format!("{file}.").contains(&version);
    folder
        .read_dir()
        .ok()?
        .flatten()
        .find(|entry| entry.file_name().to_str().is_some_and(fits))
        .map(|entry| entry.path())
}
