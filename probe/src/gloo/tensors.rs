//! The size of a call's tensors, through the stable C functions that recent releases of PyTorch have.

use std::ffi::CStr;
use std::sync::OnceLock;

use rankscope_spool::mpi::UNKNOWN_BYTES;

/// Which argument has the tensors, counted after `this`.
#[derive(Clone, Copy)]
pub enum Tensors {
    None,
    /// An `at::Tensor&`.
    One(usize),
    /// A `std::vector<at::Tensor>&`.
    List(usize),
}

type Ask<T> = unsafe extern "C" fn(usize, *mut T) -> i32;
type Functions = (Ask<i64>, Ask<i32>, unsafe extern "C" fn(i32) -> usize);

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

pub fn find(function: impl Fn(&CStr) -> Option<usize>) -> Option<()> {
    let [count, kind, size] =
        [c"aoti_torch_get_numel", c"aoti_torch_get_dtype", c"aoti_torch_dtype_element_size"].map(function);
    // SAFETY: those are their types in `shim.h`.
    FUNCTIONS.set(unsafe { std::mem::transmute::<[usize; 3], Functions>([count?, kind?, size?]) }).ok()
}

impl Tensors {
    /// # Safety
    /// The arguments must be those of a call that PyTorch has accepted, and has not returned from.
    pub unsafe fn bytes(self, arguments: &[usize]) -> u64 {
        let Some(&(count_of, kind_of, size_of_kind)) = FUNCTIONS.get() else { return UNKNOWN_BYTES };
        // SAFETY: a vector begins with its two ends, and a tensor is one pointer.
        unsafe {
            let [first, end] = match self {
                Tensors::None => return UNKNOWN_BYTES,
                Tensors::One(at) => [arguments[at], arguments[at] + size_of::<usize>()],
                Tensors::List(at) => *(arguments[at] as *const [usize; 2]),
            };
            let of_tensor = |tensor| {
                let (mut count, mut kind) = (0, 0);
                (count_of(tensor, &mut count) == 0 && kind_of(tensor, &mut kind) == 0)
                    .then(|| count as u64 * size_of_kind(kind) as u64)
            };
            (first..end)
                .step_by(size_of::<usize>())
                .map(of_tensor)
                .sum::<Option<u64>>()
                .unwrap_or(UNKNOWN_BYTES)
        }
    }
}
