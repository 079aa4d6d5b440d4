//! `{{ name }}`, which stands for a parameter of the sweep.

use std::ops::Range;

/// Stand-ins for `{` and `}`. Unicode keeps these two for a program's internal use.
pub(super) const MASKS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];

/// Whether `text` can be written between the braces.
pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-')
}

/// The byte range and name of each placeholder, in order.
pub(super) fn find_all(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices('{').filter_map(|(start, _)| {
        let inside = text[start..].strip_prefix("{{")?.trim_start_matches(' ');
        let after_name = inside.trim_start_matches(is_name_character);
        let name = &inside[..inside.len() - after_name.len()];
        let rest = after_name.trim_start_matches(' ').strip_prefix("}}")?;
        (!name.is_empty()).then_some((start..text.len() - rest.len(), name))
    })
}

/// Hides the braces of placeholders from YAML, which would read `{{ n }}` as a mapping and refuse
/// `[--size={{ n }}]`. One character replaces one, so columns stay true.
pub(super) fn mask(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for (range, _) in find_all(text) {
        masked.push_str(&text[done..range.start]);
        done = range.end;
        masked.extend(text[range].chars().map(|character| match character {
            '{' => MASKS[0],
            '}' => MASKS[1],
            other => other,
        }));
    }
    masked + &text[done..]
}

/// Undoes [`mask`].
pub(super) fn unmask(text: &str) -> String {
    text.replace(MASKS[0], "{").replace(MASKS[1], "}")
}

/// The text with each placeholder replaced by what `spell` makes of its name.
pub(super) fn replace_all(text: &str, spell: impl Fn(&str) -> String) -> String {
    let (mut replaced, mut done) = (String::new(), 0);
    for (range, name) in find_all(text) {
        replaced.extend([&text[done..range.start], &spell(name)]);
        done = range.end;
    }
    replaced + &text[done..]
}
