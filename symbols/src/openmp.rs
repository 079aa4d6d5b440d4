//! The functions that compilers make of OpenMP regions.

use gimli::{AttributeValue, DwAt, Reader, UnitOffset, UnitRef};

use crate::names::demangle;

/// Whether a symbol is the body of a region, as GCC or Clang spells it.
pub fn is_region(symbol: &str) -> bool {
    ["._omp_fn.", ".omp_outlined", ".omp_task_entry"].iter().any(|part| symbol.contains(part))
}

/// The name of the function that a region was written in. Before version 17 Clang does not say, so it is taken to be
/// the last that begins above the region in the same file. Which instance of a template that is cannot be told, so
/// those are numbered as the compiler numbers their regions.
pub fn holder<R: Reader<Offset = usize>>(unit: UnitRef<R>, region: UnitOffset) -> Option<String> {
    let place = |entry| {
        let file = match attribute(unit, entry, gimli::DW_AT_decl_file)? {
            AttributeValue::FileIndex(index) => index,
            other => other.udata_value()?,
        };
        Some((file, attribute(unit, entry, gimli::DW_AT_decl_line)?.udata_value()?))
    };
    let name = |entry| {
        let value = [gimli::DW_AT_linkage_name, gimli::DW_AT_name]
            .into_iter()
            .find_map(|it| attribute(unit, entry, it))?;
        Some(unit.attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
    };
    let ((file, line), mut entries, mut above) = (place(region)?, unit.entries(), Vec::new());
    while let Ok(Some(entry)) = entries.next_dfs() {
        if entry.tag() == gimli::DW_TAG_subprogram && entry.attr_value(gimli::DW_AT_declaration).is_none() {
            let begins = place(entry.offset()).filter(|begins| begins.0 == file && begins.1 <= line);
            above.extend(begins.map(|(_, line)| (line, entry.offset())));
        }
    }
    above.sort_unstable();
    // A lambda is written inside a function, and has mostly ended by then.
    let is_outer = |name: &String| !is_region(name) && !name.starts_with("_ZZ") && !name.starts_with(".omp");
    let mut names = above
        .into_iter()
        .rev()
        .filter_map(|(line, entry)| Some((line, demangle(&name(entry).filter(is_outer)?))));
    let (line, holder) = names.next()?;
    if names.take_while(|(other, _)| *other == line).all(|(_, other)| other == holder) {
        return Some(holder);
    }
    let number = name(region)?.rsplit('.').next()?.parse().unwrap_or(0);
    Some(format!("{}<#{number}>", holder.split('<').next()?))
}

/// An entry's own, or else that of the declaration which it completes.
fn attribute<R: Reader<Offset = usize>>(
    unit: UnitRef<R>,
    entry: UnitOffset,
    name: DwAt,
) -> Option<AttributeValue<R>> {
    let origin = |entry: &gimli::DebuggingInformationEntry<R>| match entry
        .attr_value(gimli::DW_AT_abstract_origin)
        .or_else(|| entry.attr_value(gimli::DW_AT_specification))?
    {
        AttributeValue::UnitRef(origin) => unit.entry(origin).ok(),
        _ => None,
    };
    std::iter::successors(unit.entry(entry).ok(), origin).take(4).find_map(|entry| entry.attr_value(name))
}
