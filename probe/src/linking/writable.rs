//! Writes to a loaded module's read-only data.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};

/// Runs `write` while the bytes, which lie in one segment, can be written to. `None` if the system refuses.
pub fn with_writable(bytes: Range<usize>, write: impl FnOnce()) -> Option<()> {
    // SAFETY: always succeeds.
    let page_bytes = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let mut question = Question { address: bytes.start, page_bytes, access: None };
    // SAFETY: `visit` treats its last argument as this question.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut question).cast()) };
    let access = question.access?;
    let start = bytes.start - bytes.start % page_bytes;
    // SAFETY: the pages are mapped, and keep all the access that they had.
    let protect = |access| unsafe { libc::mprotect(start as *mut c_void, bytes.end - start, access) } == 0;
    protect(access | PROT_WRITE).then(|| {
        write();
        protect(access);
    })
}

struct Question {
    address: usize,
    page_bytes: usize,
    access: Option<c_int>,
}

unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, question: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, with that many program headers.
    let (info, question, headers) = unsafe {
        let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
        (&*info, &mut *question.cast::<Question>(), headers)
    };
    let offset = (question.address as u64).wrapping_sub(info.dlpi_addr);
    let holding = |kind, unit: u64| {
        let holds = |it: &&libc::Elf64_Phdr| {
            (it.p_vaddr / unit..(it.p_vaddr + it.p_memsz) / unit).contains(&(offset / unit))
        };
        headers.iter().filter(|header| header.p_type == kind).find(holds)
    };
    let Some(segment) = holding(libc::PT_LOAD, 1) else { return 0 };
    let has = |flag, access| if segment.p_flags & flag == 0 { 0 } else { access };
    let is_sealed = holding(libc::PT_GNU_RELRO, question.page_bytes as u64).is_some();
    let changes = if is_sealed { 0 } else { has(libc::PF_W, PROT_WRITE) | has(libc::PF_X, PROT_EXEC) };
    question.access = Some(PROT_READ | changes);
    1
}
