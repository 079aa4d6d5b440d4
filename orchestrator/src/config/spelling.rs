//! What a misspelt word was meant to be.

use super::error::quoted;

/// Below this Jaro-Winkler similarity a guess misleads more often than the full list does.
const LEAST_SIMILARITY: f64 = 0.8;
/// Enough of a word to judge it by. Comparing is quadratic, and the file chooses the lengths.
const COMPARED_CHARACTERS: usize = 64;
const LONGEST_LIST: usize = 12;

/// A sentence that offers the nearest of `valid`, or lists them when none is near.
pub(super) fn advice(typed: &str, valid: &[impl AsRef<str>]) -> String {
    let comparable = |word: &str| word.chars().take(COMPARED_CHARACTERS).collect::<String>().to_lowercase();
    let typed = comparable(typed);
    let nearest = valid
        .iter()
        .map(AsRef::as_ref)
        .map(|word| (strsim::jaro_winkler(&typed, &comparable(word)), word))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((_, word)) => format!("Did you mean {}?", quoted(word)),
        None => {
            let listed: Vec<_> = valid.iter().take(LONGEST_LIST).map(|word| quoted(word.as_ref())).collect();
            let more = if valid.len() > LONGEST_LIST { ", ..." } else { "" };
            format!("Use one of {}{more}", listed.join(", "))
        }
    }
}
