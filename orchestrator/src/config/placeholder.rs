//! `{{ name }}`, which stands for a parameter of the sweep.

use std::ops::Range;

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

/// The text with each placeholder replaced by what `spell` makes of it as typed, and of its name.
pub(super) fn replace_all(text: &str, spell: impl Fn(&str, &str) -> String) -> String {
    let (mut replaced, mut done) = (String::new(), 0);
    for (range, name) in find_all(text) {
        replaced.extend([&text[done..range.start], &spell(&text[range.clone()], name)]);
        done = range.end;
    }
    replaced + &text[done..]
}
