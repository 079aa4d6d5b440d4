//! What sampling needs to know about the processor.

pub use self::this::*;

#[cfg(not(target_arch = "aarch64"))]
mod this {
    pub use framehop::x86_64::{
        CacheX86_64 as Cache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder,
    };

    pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");
    #[cfg(target_arch = "x86_64")]
    pub const SAMPLED: u64 = {
        use perf_event_open_sys::bindings::{PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP};
        1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP
    };
    #[cfg(not(target_arch = "x86_64"))]
    pub const SAMPLED: u64 = 0;

    /// The program counter and the rest, from a sample.
    pub fn from_sample(words: &[u64]) -> Option<(u64, Registers)> {
        let &[bp, sp, ip] = words else { return None };
        Some((ip, Registers::new(ip, sp, bp)))
    }

    /// The kernel tells no more than these about a thread that is blocked.
    pub fn from_blocked(pc: u64, sp: u64) -> Registers {
        Registers::new(pc, sp, 0)
    }

    /// Returns from one of CPython's trampolines, which have no unwind tables. Each keeps one word
    /// below its return address: padding, or in later releases the frame pointer.
    pub fn leave_trampoline(
        registers: &mut Registers,
        mut read: impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<u64> {
        let sp = registers.sp();
        let bp = if registers.bp() == sp { read(sp).ok()? } else { registers.bp() };
        *registers = Registers::new(read(sp.checked_add(8)?).ok()?, sp.checked_add(16)?, bp);
        Some(registers.ip())
    }
}

#[cfg(target_arch = "aarch64")]
mod this {
    use framehop::aarch64::PtrAuthMask;
    pub use framehop::aarch64::{
        CacheAarch64 as Cache, UnwindRegsAarch64 as Registers, UnwinderAarch64 as Unwinder,
    };
    use perf_event_open_sys::bindings::{
        PERF_REG_ARM64_LR, PERF_REG_ARM64_PC, PERF_REG_ARM64_SP, PERF_REG_ARM64_X29,
    };

    pub const IS_SUPPORTED: bool = true;
    pub const SAMPLED: u64 =
        1 << PERF_REG_ARM64_X29 | 1 << PERF_REG_ARM64_LR | 1 << PERF_REG_ARM64_SP | 1 << PERF_REG_ARM64_PC;

    /// Return addresses may be signed in the bits above the address space.
    fn registers(lr: u64, sp: u64, fp: u64) -> Registers {
        Registers::new_with_ptr_auth_mask(PtrAuthMask((1 << 48) - 1), lr, sp, fp)
    }

    /// The program counter and the rest, from a sample.
    pub fn from_sample(words: &[u64]) -> Option<(u64, Registers)> {
        let &[fp, lr, sp, pc] = words else { return None };
        Some((pc, registers(lr, sp, fp)))
    }

    /// The kernel tells no more than these about a thread that is blocked.
    pub fn from_blocked(_: u64, sp: u64) -> Registers {
        registers(0, sp, 0)
    }

    /// Returns from one of CPython's trampolines, which have no unwind tables and push one frame record.
    pub fn leave_trampoline(
        current: &mut Registers,
        mut read: impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<u64> {
        let sp = current.sp();
        *current = registers(read(sp.checked_add(8)?).ok()?, sp.checked_add(16)?, read(sp).ok()?);
        Some(current.lr())
    }
}
