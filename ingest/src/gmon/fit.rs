//! Whether an executable is the one that wrote a profile. The file has no build id, and with any
//! other executable every name would be wrong.

use anyhow::{Result, bail, ensure};
use object::{Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind};
use rankscope_symbols::Elf;

use super::file::Gmon;

/// The histogram ends where the code does, rounded up by less than this.
const ROUNDING: u64 = 16;

/// What must be taken from the profile's addresses to get the executable's.
pub fn bias(gmon: &Gmon, elf: &Elf) -> Result<u64> {
    let (Some(file), Some(histogram)) = (elf.file(), gmon.histograms.first()) else {
        bail!("it cannot be read")
    };
    let mut symbols = file.symbols().chain(file.dynamic_symbols());
    ensure!(
        symbols.any(|it| it.name().is_ok_and(|name| name.contains("monstartup"))),
        "it was not linked with -pg"
    );

    let code: Vec<_> = file.sections().filter(|it| it.kind() == SectionKind::Text).collect();
    let ends = || code.iter().map(|it| it.address().saturating_add(it.size()));
    let first = file.segments().map(|it| it.address()).min().unwrap_or(0);
    // An older glibc writes the addresses that a position-independent program was loaded at.
    let loaded = histogram.addresses.start.wrapping_sub(first) & !0xfff;
    let fits = |&bias: &u64| {
        ends().any(|end| histogram.addresses.end.wrapping_sub(bias).wrapping_sub(end) < ROUNDING)
    };
    let Some(bias) = [0, if first == 0 { loaded } else { 0 }].into_iter().find(fits) else {
        bail!(
            "its code ends at {:#x}, and that of the profiled one at {:#x}",
            ends().max().unwrap_or(0),
            histogram.addresses.end
        )
    };

    // An arc ends where a function's call to `mcount` returns, unless that function is in a library.
    let mut targets = gmon.arcs.iter().filter(|arc| histogram.addresses.contains(&arc.to));
    let follows_call = |address: u64| {
        let before = code.iter().find_map(|it| it.data_range(address.wrapping_sub(6), 6).ok()?);
        match (file.architecture(), before) {
            (Architecture::X86_64, Some([0xff, 0x15, ..] | [_, 0xe8, ..] | [.., 0xff, 0xd0..=0xd7])) => true,
            // Some linkers put a `nop` after a call that they have made direct.
            (Architecture::X86_64, Some([.., 0xe8, _, _, _, _, 0x90])) => true,
            (Architecture::X86_64, _) | (_, None) => false,
            _ => true,
        }
    };
    match targets.find(|arc| !follows_call(arc.to.wrapping_sub(bias))) {
        Some(arc) => bail!("it counts no call at {:#x}, where the profiled one did", arc.to),
        None => Ok(bias),
    }
}
