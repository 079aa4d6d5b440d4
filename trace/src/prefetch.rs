//! Hints to the processor, for passes that go a little way along each of thousands of lists in turn. It
//! cannot tell by itself what those will need, and would wait for memory most of the time.

const LINE: usize = 64;

/// Begins to fetch what lies so many places from `item` in its list. There need be nothing there.
#[inline(always)]
pub fn prefetch<T>(item: &T, places: isize) {
    let address = std::ptr::from_ref(item).wrapping_offset(places).cast::<i8>();
    (0..size_of::<T>().div_ceil(LINE)).for_each(|line| fetch(address.wrapping_add(LINE * line)));
}

/// Begins to fetch all of these.
#[inline(always)]
pub fn prefetch_all<T>(items: &[T]) {
    let (mut address, end) = (items.as_ptr().cast::<i8>(), items.as_ptr_range().end.cast());
    while address < end {
        fetch(address);
        address = address.map_addr(|at| (at | (LINE - 1)) + 1);
    }
}

#[inline(always)]
fn fetch(address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, which reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address)
    };
    let _ = address;
}
