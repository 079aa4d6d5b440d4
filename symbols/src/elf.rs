//! An ELF file in memory, and its sections.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol};

/// The most that a compressed section may grow to.
const MAX_SECTION_BYTES: u64 = 4 << 30;

/// A file up to this size is copied, so that nothing which happens to it later matters.
const MAX_COPIED_BYTES: u64 = 16 << 20;

/// A part of a file, which keeps the file in memory.
#[derive(Clone)]
pub struct Bytes(Arc<dyn Deref<Target = [u8]> + Send + Sync>, Range<usize>);

impl Bytes {
    pub(crate) fn new(all: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Bytes {
        let length = all.len();
        Bytes(Arc::new(all), 0..length)
    }

    fn part(&self, offset: u64, length: u64) -> Option<Bytes> {
        let range = offset as usize..offset.checked_add(length)? as usize;
        self.0.get(range.clone()).is_some().then(|| Bytes(self.0.clone(), range))
    }
}

impl Default for Bytes {
    fn default() -> Bytes {
        Bytes::new(Vec::new())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} bytes", self.len())
    }
}

// SAFETY: the bytes are a mapping or a vector behind an `Arc`, so neither a move nor a clone moves them.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: as above.
unsafe impl gimli::CloneStableDeref for Bytes {}

/// A 64-bit little-endian ELF file.
pub struct Elf {
    bytes: Bytes,
    /// The file range and the address of each executable segment.
    segments: Vec<(Range<u64>, u64)>,
    build_id: Vec<u8>,
    is_mapped: bool,
}

impl Elf {
    /// Reads a small file, and maps a large one.
    pub fn open(path: &Path) -> Result<Elf> {
        let metadata = path.metadata()?;
        // Opening a pipe would block.
        ensure!(metadata.is_file(), "it is not a file");
        if metadata.len() <= MAX_COPIED_BYTES {
            return Elf::from_image(std::fs::read(path)?);
        }
        // SAFETY: a file is not written into while a process runs it. Who keeps it longer asks `is_mapped`.
        let mapping = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        Ok(Elf { is_mapped: true, ..Elf::of(Bytes::new(mapping))? })
    }

    /// Takes an image that has no file, as the vDSO.
    pub fn from_image(image: Vec<u8>) -> Result<Elf> {
        Elf::of(Bytes::new(image))
    }

    fn of(bytes: Bytes) -> Result<Elf> {
        let file = parse(&bytes).context("it is not a 64-bit little-endian ELF file")?;
        let segments = file.segments().filter(|it| it.permissions().executable()).map(|segment| {
            let (offset, length) = segment.file_range();
            (offset..offset.saturating_add(length), segment.address())
        });
        let (segments, build_id) =
            (segments.collect(), file.build_id().ok().flatten().unwrap_or_default().into());
        Ok(Elf { bytes, segments, build_id, is_mapped: false })
    }

    /// As the `object` crate reads it.
    pub fn file(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        parse(&self.bytes)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether it depends on its file, which then must not be written into while this is in use.
    pub fn is_mapped(&self) -> bool {
        self.is_mapped
    }

    /// What tells this build from every other. Empty if the linker wrote none.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    /// The address at which an executable mapping of these file offsets begins. Its first page may also
    /// hold the end of another segment.
    pub fn address_of_code(&self, offsets: Range<u64>) -> Option<u64> {
        let overlaps = |range: &Range<u64>| range.start < offsets.end && offsets.start < range.end;
        let (range, address) = self.segments.iter().find(|(range, _)| overlaps(range))?;
        Some(address.wrapping_add(offsets.start).wrapping_sub(range.start))
    }

    /// A section's addresses and its uncompressed content.
    pub fn section(&self, name: &str) -> Option<(Range<u64>, Bytes)> {
        let file = self.file()?;
        let section = file.section_by_name(name)?;
        let place = section.compressed_file_range().ok().filter(|it| it.compressed_size > 0)?;
        let stored = self.bytes.part(place.offset, place.compressed_size)?;
        let size = place.uncompressed_size.min(MAX_SECTION_BYTES) as usize;
        let content = match place.format {
            CompressionFormat::None => stored,
            CompressionFormat::Zlib => {
                Bytes::new(miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(&stored, size).ok()?)
            }
            CompressionFormat::Zstandard => Bytes::new(zstd::bulk::decompress(&stored, size).ok()?),
            _ => return None,
        };
        Some((section.address()..section.address().saturating_add(section.size()), content))
    }

    /// The addresses of a function or a variable that it exports.
    pub fn export(&self, name: &str) -> Option<Range<u64>> {
        let file = self.file()?;
        let symbol = file.dynamic_symbols().find(|it| it.is_definition() && it.name() == Ok(name))?;
        Some(symbol.address()..symbol.address().saturating_add(symbol.size()))
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.file().is_some_and(|file| file.section_by_name(name).is_some_and(|it| it.file_range().is_some()))
    }
}

fn parse(bytes: &[u8]) -> Option<ElfFile64<'_, LittleEndian>> {
    ElfFile64::parse(bytes).ok()
}
