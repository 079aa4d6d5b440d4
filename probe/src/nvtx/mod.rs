//! NVTX ranges, marks and thread names, by being the tool that NVTX loads.
//!
//! Every library that was built with NVTX has its own table of functions, and calls
//! [`InitializeInjectionNvtx2`] to have it filled. Version 2's `libnvToolsExt.so` does the same.

mod kept;
mod ranges;
pub mod stack;
mod table;
mod text;

use std::ffi::c_int;

use rankscope_spool::preload;
use rankscope_spool::settings::NVTX_INJECTION;

use crate::recorder::{self, Recorder};
use crate::source::Source;
use crate::{contained, identity};

/// A data loader's workers are no ranks, and each would take a spool's memory for nothing.
static SOURCE: Source = Source::new("nvtx", || !identity::is_worker());

/// The entry point for `NVTX_INJECTION64_PATH`. On zero, NVTX does nothing from then on.
///
/// # Safety
/// `export_table` is NVTX's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(export_table: Option<table::ExportTable>) -> c_int {
    let fill = || {
        recorder::settings_for("nvtx")?;
        // SAFETY: by the caller's promise.
        unsafe { table::fill(export_table?) }
    };
    contained(fill).flatten().is_some().into()
}

/// A process has room for one NVTX tool, and the user's own comes first.
pub fn warn_if_displaced(recorder: &Recorder) {
    let tool = std::env::var(NVTX_INJECTION).unwrap_or_default();
    if recorder.settings.records("nvtx") && !tool.is_empty() && !preload::has_probe(tool.as_bytes()) {
        recorder.warn(format!(
            "NVTX ranges were not recorded: {NVTX_INJECTION} names another tool, {tool:.200}. Unset it to record them"
        ));
    }
}
