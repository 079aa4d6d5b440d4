//! Lines and inlined calls, from DWARF.

use std::collections::BTreeMap;

use addr2line::Context;
use gimli::{AttributeValue, LittleEndian, Reader as _, SectionId, UnitOffset};

use crate::{Bytes, Elf, openmp};

type Reader = gimli::EndianReader<LittleEndian, Bytes>;

/// The sections that say nothing about lines, and may be the largest.
const UNUSED: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacro, SectionId::DebugTypes];

pub struct Lines {
    context: Context<Reader>,
    /// By the start of each OpenMP region that has been asked about.
    holders: BTreeMap<u64, Option<String>>,
}

/// One of the functions that an address is in.
pub struct Scope {
    /// The linker's name for it, if DWARF has that, and else the programmer's.
    pub name: Option<String>,
    /// The Fortran module that holds it.
    pub module: Option<String>,
    pub is_fortran: bool,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Lines {
    pub fn read(elf: &Elf, supplement: Option<&Elf>) -> Option<Lines> {
        let section = |elf: &Elf, id: SectionId| -> Result<Reader, ()> {
            let found = (!UNUSED.contains(&id)).then(|| elf.section(id.name())).flatten();
            Ok(Reader::new(found.unwrap_or_default().1, LittleEndian))
        };
        let mut dwarf = gimli::Dwarf::load(|id| section(elf, id)).ok()?;
        if let Some(supplement) = supplement {
            dwarf.load_sup(|id| section(supplement, id)).ok()?;
        }
        Context::from_dwarf(dwarf).ok().map(|context| Lines { context, holders: BTreeMap::new() })
    }

    /// The name of the function in which the OpenMP region that starts at an address was written.
    pub fn holder_of(&mut self, start: u64) -> Option<String> {
        let search = || {
            let (mut frames, mut region) = (self.context.find_frames(start).skip_all_loads().ok()?, None);
            while let Ok(Some(frame)) = frames.next() {
                region = frame.dw_die_offset;
            }
            openmp::holder(self.context.find_dwarf_and_unit(start).skip_all_loads()?, region?)
        };
        self.holders.entry(start).or_insert_with(search).clone()
    }

    /// From the innermost outward.
    pub fn scopes(&self, address: u64) -> Vec<Scope> {
        let mut scopes = Vec::new();
        let Ok(mut frames) = self.context.find_frames(address).skip_all_loads() else { return scopes };
        while let Ok(Some(frame)) = frames.next() {
            let language = frame.function.as_ref().and_then(|it| it.language?.static_string());
            let is_fortran = language.is_some_and(|name| name.contains("Fortran"));
            let entry = frame.dw_die_offset.filter(|_| is_fortran);
            scopes.push(Scope {
                name: frame.function.as_ref().and_then(|it| Some(it.raw_name().ok()?.into_owned())),
                module: entry.and_then(|entry| self.module_of(address, entry)),
                is_fortran,
                file: frame.location.as_ref().and_then(|it| it.file).map(String::from),
                line: frame.location.and_then(|it| it.line).filter(|&line| line > 0),
            });
        }
        scopes
    }

    /// A private procedure has no linker's name, and NVHPC's does not show where the module's ends.
    fn module_of(&self, address: u64, mut procedure: UnitOffset) -> Option<String> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        if let Some(AttributeValue::UnitRef(origin)) =
            unit.entry(procedure).ok()?.attr_value(gimli::DW_AT_abstract_origin)
        {
            procedure = origin;
        }
        let mut entries = unit.entries();
        entries.next_dfs().ok()??;
        let (mut entry, mut holder) = (entries.next_dfs().ok()?, None);
        while let Some(outer) = entry.filter(|it| it.offset() <= procedure) {
            holder =
                (outer.tag() == gimli::DW_TAG_module).then(|| outer.attr_value(gimli::DW_AT_name)).flatten();
            entry = entries.next_sibling().ok()?;
        }
        Some(unit.attr_string(holder?).ok()?.to_string_lossy().ok()?.into_owned())
    }
}
