//! The private native module of the Python package. `_native.pyi` describes it; the logic is in the crate.

mod arrays;
mod cluster;
mod compiled;
mod cuda;
mod dataset;
mod dlpack;
mod errors;
mod exchange;
mod expr;
mod handoff;
mod host;
mod loader;
mod operators;
mod options;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    host::install_console();
    arrowfeed::host::set_reclaimer(cuda::free_cached_memory);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("OPTIMISED", !cfg!(debug_assertions))?;
    module.add_function(wrap_pyfunction!(host::check_cancelled, module)?)?;
    module.add_function(wrap_pyfunction!(host::release_in_waits, module)?)?;
    module.add_function(wrap_pyfunction!(host::shut_down, module)?)?;
    module.add_function(wrap_pyfunction!(host::run_command_line, module)?)?;
    module.add_function(wrap_pyfunction!(host::offer_ffmpeg, module)?)?;
    module.add_function(wrap_pyfunction!(cuda::device_count, module)?)?;
    module.add_function(wrap_pyfunction!(cuda::offer_cuda_libraries, module)?)?;
    module.add_function(wrap_pyfunction!(operators::operator, module)?)?;
    module.add_function(wrap_pyfunction!(operators::operators_json, module)?)?;
    module.add_function(wrap_pyfunction!(operators::random_bits, module)?)?;
    module.add_class::<cuda::DeviceArray>()?;
    module.add_class::<operators::Tokenizer>()?;
    module.add_class::<expr::Expr>()?;
    module.add_class::<dataset::Dataset>()?;
    module.add_class::<cluster::Job>()?;
    module.add_class::<cluster::Worker>()?;
    module.add_class::<compiled::Compiled>()?;
    module.add_class::<loader::Scan>()?;
    module.add_class::<loader::Loader>()?;
    module.add_class::<loader::ArrayEpoch>()
}
