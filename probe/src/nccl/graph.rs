//! Whether a call is being captured in a CUDA graph. Its kernel then runs at each of the graph's
//! launches, and not now.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

use rankscope_spool::nccl::UNKNOWN_GRAPH;

use crate::loader;
use crate::recorder::Recorder;

type Address = NonNull<c_void>;
/// The stream, and places for its status, the capture's id, the graph, and a list and its length.
type CaptureInfo =
    unsafe extern "C" fn(usize, *mut c_int, *mut u64, *mut *mut c_void, *mut c_void, *mut usize) -> c_int;
type GraphId = unsafe extern "C" fn(*mut c_void, *mut u32) -> c_int;

const CAPTURING: c_int = 1;

/// CUPTI's number for the graph, or zero. NCCL asks the driver the same about every stream.
///
/// # Safety
/// `stream` is one that the application has given to NCCL.
#[inline]
pub unsafe fn capturing(recorder: &Recorder, stream: usize) -> u32 {
    static FUNCTIONS: OnceLock<(Option<CaptureInfo>, Option<GraphId>)> = OnceLock::new();
    let find = || {
        let info = loader::next(c"cuStreamGetCaptureInfo_v2");
        // Any call would start a CUPTI that the user has switched off.
        let id = recorder.settings.records("gpu").then(|| loader::next(c"cuptiGetGraphId")).flatten();
        // SAFETY: the types follow the declarations in cuda.h and cupti_activity.h.
        unsafe {
            (
                info.map(|it| transmute::<Address, CaptureInfo>(it)),
                id.map(|it| transmute::<Address, GraphId>(it)),
            )
        }
    };
    let (Some(capture_info), graph_id) = *FUNCTIONS.get_or_init(find) else { return 0 };
    let (mut status, mut graph, mut id) = (0, null_mut(), 0);
    // SAFETY: the places are valid, or null where that is allowed. The driver has just named the graph.
    unsafe {
        if capture_info(stream, &mut status, null_mut(), &mut graph, null_mut(), null_mut()) != 0
            || status != CAPTURING
        {
            return 0;
        }
        if graph_id.is_some_and(|graph_id| graph_id(graph, &mut id) == 0) && id != 0 {
            id
        } else {
            UNKNOWN_GRAPH
        }
    }
}
