//! The functions and lines of one executable or library.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::{Object, ObjectSymbol, SymbolKind};

use crate::dwarf::{Lines, Scope};
use crate::names::{demangle, demangle_fortran};
use crate::{Bytes, Elf, debug_file, openmp};

/// What a program imports if NVHPC built it, and if any Fortran compiler did.
const NVHPC_RUNTIME: [&str; 3] = ["pgf90", "pghpf_", "f90io_"];
const FORTRAN_RUNTIME: [&str; 3] = ["_gfortran_", "for_", "_Fortran"];

/// How the exports of libgfortran's I/O begin. Its code lies together, and they jump to functions that have no names.
const FORTRAN_IO: [&str; 2] = ["_gfortran_st_", "_gfortran_transfer_"];

/// How much a binary says about its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// It is stripped, so only the functions that it exports have names.
    Exports,
    /// It was built without `-g`.
    Functions,
    /// It has files and lines.
    Lines,
}

/// A function in the symbol table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Its addresses. Empty if the table gives no size.
    pub range: Range<u64>,
    /// As the linker knows it.
    pub name: String,
}

/// One of the functions that an address is in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// Its name, or else its file and offset.
    pub function: String,
    /// The source file, where DWARF gives it.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether the compiler put it into its caller.
    pub inlined: bool,
    /// Whether `function` is a name.
    pub named: bool,
}

/// An executable or a library, with its debug file if it has one. Each table is read when first needed.
pub struct Binary {
    path: PathBuf,
    elf: Arc<Elf>,
    debug: Option<(Elf, PathBuf)>,
    table: OnceLock<SymbolTable>,
    lines: OnceLock<Option<Mutex<Lines>>>,
}

#[derive(Default)]
struct SymbolTable {
    symbols: Vec<Symbol>,
    is_fortran: bool,
    /// NVHPC gives each module an empty function of the module's name.
    nvhpc_modules: BTreeSet<String>,
    stubs: Vec<Range<u64>>,
    fortran_io: Range<u64>,
    /// `.eh_frame_hdr` and `.eh_frame`.
    unwind_tables: Option<[(Range<u64>, Bytes); 2]>,
}

impl Binary {
    /// Opens a file.
    pub fn open(path: &Path) -> Result<Binary> {
        let elf = Elf::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Binary::new(path, Arc::new(elf)))
    }

    /// Takes one that is open already.
    pub fn new(path: &Path, elf: Arc<Elf>) -> Binary {
        let debug = (!elf.has_section(".debug_line")).then(|| debug_file::find(&elf, path)).flatten();
        Binary { path: path.into(), elf, debug, table: OnceLock::new(), lines: OnceLock::new() }
    }

    /// The file itself.
    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    /// How much it says.
    pub fn detail(&self) -> Detail {
        let has = |name| self.files().any(|elf| elf.has_section(name));
        match (has(".debug_line"), has(".symtab")) {
            (true, _) => Detail::Lines,
            (false, true) => Detail::Functions,
            (false, false) => Detail::Exports,
        }
    }

    /// Its functions in order of address, with one name for each.
    pub fn symbols(&self) -> &[Symbol] {
        &self.table().symbols
    }

    /// The function that an address is in, and those that were inlined into it there, from the innermost
    /// outward. Never empty. For a return address, ask about the byte before it.
    ///
    /// The body of an OpenMP region counts as inlined into a function of its own name, at the region's first line.
    pub fn locate(&self, address: u64) -> Vec<Location> {
        let lines = self.lines.get_or_init(|| {
            let (elf, path) = self.debug.as_ref().map_or((&*self.elf, &self.path), |(elf, path)| (elf, path));
            Lines::read(elf, debug_file::supplement(elf, path).as_ref()).map(Mutex::new)
        });
        let mut lines = lines.as_ref().map(|lines| lines.lock().unwrap_or_else(PoisonError::into_inner));
        let mut scopes = lines.as_ref().map(|lines| lines.scopes(address)).unwrap_or_default();
        let mut outer = self.function_at(address);
        let region = self.table().symbol_at(address).filter(|symbol| openmp::is_region(&symbol.name));
        if let Some((Symbol { range, name }, lines)) = region.zip(lines.as_mut()) {
            let holder = name.starts_with('.').then(|| lines.holder_of(range.start)).flatten();
            outer.function = holder.unwrap_or(outer.function);
            scopes.extend(lines.scopes(range.start).pop());
            let of_region =
                scopes.iter_mut().filter(|scope| scope.name.as_deref().is_some_and(openmp::is_region));
            of_region
                .for_each(|scope| (scope.name, scope.is_fortran) = (Some(outer.function.clone()), false));
        }
        if let Some(scope) = scopes.pop() {
            // The symbol has the namespaces that DWARF's name for a static function lacks.
            let is_better = !outer.named || scope.is_fortran && !outer.function.contains("::");
            if let Some(function) = name_of(&scope).filter(|_| is_better) {
                (outer.function, outer.named) = (function, true);
            }
            (outer.file, outer.line) = (scope.file, scope.line);
        }
        let inlined = |scope: Scope| {
            let function = name_of(&scope)?;
            Some(Location { function, file: scope.file, line: scope.line, inlined: true, named: true })
        };
        scopes.into_iter().filter_map(inlined).chain([outer]).collect()
    }

    /// The function alone, which spares reading DWARF.
    pub fn function_at(&self, address: u64) -> Location {
        let table = self.table();
        let named = |function| Location { function, named: true, ..Location::default() };
        if table.stubs.iter().any(|stubs| stubs.contains(&address)) {
            return named("[plt]".into());
        }
        match table.symbol_at(address) {
            Some(symbol) if table.is_fortran => {
                named(demangle_fortran(&symbol.name, |module| table.nvhpc_modules.contains(module)))
            }
            Some(symbol) => named(demangle(&symbol.name)),
            None if table.fortran_io.contains(&address) => named("[Fortran I/O]".into()),
            None => {
                let file = self.path.file_name().unwrap_or_default().to_string_lossy();
                Location {
                    function: format!("{file}+{:#x}", table.function_start(address).unwrap_or(address)),
                    ..Location::default()
                }
            }
        }
    }

    fn files(&self) -> impl Iterator<Item = &Elf> {
        std::iter::once(&*self.elf).chain(self.debug.as_ref().map(|(elf, _)| elf))
    }

    fn table(&self) -> &SymbolTable {
        self.table.get_or_init(|| {
            let (mut table, mut functions, mut is_nvhpc) = (SymbolTable::default(), Vec::new(), false);
            for file in self.files().filter_map(Elf::file) {
                // PyTorch's libraries have several hundred thousand, so only the names that matter are read.
                let all = file.symbols().chain(file.dynamic_symbols());
                for symbol in all.filter(|it| it.is_undefined() || it.kind() == SymbolKind::Text) {
                    let Some(name) = symbol.name().ok().filter(|name| !name.is_empty()) else { continue };
                    if symbol.is_undefined() {
                        is_nvhpc |= NVHPC_RUNTIME.iter().any(|it| name.starts_with(it));
                        table.is_fortran |= is_nvhpc || FORTRAN_RUNTIME.iter().any(|it| name.starts_with(it));
                    } else {
                        let range = symbol.address()..symbol.address().saturating_add(symbol.size());
                        functions.push((range, name));
                    }
                }
            }
            let empty = functions.iter().filter(|(range, _)| is_nvhpc && range.end - range.start <= 16);
            table.nvhpc_modules =
                empty.filter_map(|(_, name)| Some(name.strip_suffix('_')?.into())).collect();
            functions.sort_unstable_by_key(|(range, _)| range.start);
            // Of several names, programs call `malloc` and not `__libc_malloc`, `MPI_Send` and not `PMPI_Send`.
            let best = functions.chunk_by(|a, b| a.0.start == b.0.start).filter_map(|aliases| {
                aliases
                    .iter()
                    .min_by_key(|(range, name)| (range.is_empty(), name.starts_with('_'), name.len(), *name))
            });
            table.symbols =
                best.map(|(range, name)| Symbol { range: range.clone(), name: (*name).into() }).collect();
            let io = || {
                table.symbols.iter().filter(|it| FORTRAN_IO.iter().any(|start| it.name.starts_with(start)))
            };
            // A program that has the runtime linked in may hold anything between them.
            let is_runtime =
                self.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libgfortran"));
            table.fortran_io = io()
                .next()
                .zip(io().next_back())
                .filter(|_| is_runtime)
                .map_or(0..0, |(first, last)| first.range.start..last.range.end);
            let section = |name| self.elf.section(name);
            table.stubs =
                [".plt", ".plt.sec", ".plt.got"].into_iter().filter_map(section).map(|it| it.0).collect();
            table.unwind_tables = section(".eh_frame_hdr").zip(section(".eh_frame")).map(Into::into);
            table
        })
    }
}

impl SymbolTable {
    fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        let before = self.symbols[..self.symbols.partition_point(|it| it.range.start <= address)].last();
        before
            .filter(|it| it.range.contains(&address) || self.function_start(address) == Some(it.range.start))
    }

    /// The unwind tables survive stripping, and say where each function begins.
    fn function_start(&self, address: u64) -> Option<u64> {
        let [(index_range, index), (entries_range, entries)] = self.unwind_tables.as_ref()?;
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(index_range.start).set_eh_frame(entries_range.start);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        let entries = EhFrame::new(entries, LittleEndian);
        let entry = index.table()?.fde_for_address(&entries, &bases, address, EhFrame::cie_from_offset);
        Some(entry.ok()?.initial_address())
    }
}

fn name_of(scope: &Scope) -> Option<String> {
    let symbol = scope.name.as_ref()?;
    if !scope.is_fortran {
        return Some(demangle(symbol));
    }
    let name = demangle_fortran(symbol, |module| scope.module.as_deref() == Some(module));
    Some(match &scope.module {
        Some(module) if !name.contains("::") => format!("{module}::{name}"),
        _ => name,
    })
}
