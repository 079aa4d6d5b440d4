//! A hint to the processor, for passes that go a little way along each of thousands of lists in turn. It
//! cannot tell by itself what those will need, and would wait for memory most of the time.

/// Begins to fetch what lies so many places from `item` in its list. There need be nothing there.
#[inline(always)]
pub fn prefetch<T>(item: &T, places: isize) {
    let address = std::ptr::from_ref(item).wrapping_offset(places).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    for line in 0..size_of::<T>().div_ceil(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 has the instruction, which reads nothing and cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.wrapping_add(64 * line)) };
    }
    let _ = address;
}
