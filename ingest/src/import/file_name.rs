//! What the names of files say about ranks.

use rankscope_trace::Members;

/// The words after which a number is a rank, the most telling first.
const MARKERS: [&str; 5] = ["rank", "procid", "worker", "task", "r"];

/// Each number in a text, with what comes between it and the one before.
fn fields(text: &str) -> Vec<(&str, Option<u128>)> {
    let (mut fields, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (words, after) = rest.split_at(rest.find(|it: char| it.is_ascii_digit()).unwrap_or(rest.len()));
        let digits;
        (digits, rest) = after.split_at(after.find(|it: char| !it.is_ascii_digit()).unwrap_or(after.len()));
        fields.push((words, digits.parse().ok()));
    }
    fields
}

/// A key that puts `rank9` before `rank10`.
pub fn natural_order(text: &str) -> Vec<(String, Option<u128>)> {
    fields(text).into_iter().map(|(words, number)| (words.into(), number)).collect()
}

fn as_rank(number: Option<u128>) -> Option<u32> {
    number.filter(|&it| it < Members::LIMIT as u128).map(|it| it as u32)
}

/// The number that a text calls a rank, as in `rank-3.json`, `worker3_step_12` or `MPI Rank 3`.
pub fn marked_rank(text: &str) -> Option<u32> {
    let text = text.to_ascii_lowercase();
    let fields = fields(&text);
    let follows = |words: &str, marker: &str| {
        let before = words.trim_end_matches(['-', '_', '=', '.', ' ']).strip_suffix(marker);
        let is_word = |before: &str| marker.len() > 1 || !before.ends_with(char::is_alphabetic);
        before.is_some_and(|it| is_word(it) && !it.trim_end_matches(['-', '_']).ends_with("local"))
    };
    // Hosts have names such as `r3i0n5`, for their rack and slot.
    let is_host = |place: usize| {
        fields.get(place + 1).is_some_and(|(words, number)| {
            number.is_some() && words.len() == 1 && words.starts_with(char::is_alphabetic)
        })
    };
    MARKERS.iter().find_map(|&marker| {
        let is_marked =
            |&place: &usize| follows(fields[place].0, marker) && !(marker == "r" && is_host(place));
        (0..fields.len()).filter(is_marked).find_map(|place| as_rank(fields[place].1))
    })
}

/// The last number in a name, as in `_dump_12.gz`.
pub fn last_number(text: &str) -> Option<u32> {
    fields(text).into_iter().rev().find_map(|(_, number)| as_rank(number))
}

/// The ranks of files whose names have a field that tells them apart and counts from zero, as in
/// `report.0`, `report.1` and `report.5`. Pids and the numbers of successive runs do not start there.
pub fn counted_ranks(names: &[String]) -> Option<Vec<u32>> {
    let all: Vec<_> = names.iter().map(|name| fields(name)).collect();
    (0..all.iter().map(Vec::len).min()?).find_map(|field| {
        let ranks: Vec<u32> = all.iter().map(|it| as_rank(it[field].1)).collect::<Option<_>>()?;
        let mut sorted = ranks.clone();
        sorted.sort_unstable();
        (sorted.len() > 1 && sorted[0] == 0 && sorted.is_sorted_by(|a, b| a < b)).then_some(ranks)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_a_rank_only_after_a_word_that_says_so() {
        for (name, rank) in [
            ("trace_8_rank_1.json", Some(1)),
            ("worker3_step_12.1694128201557.pt.trace.json.gz", Some(3)),
            ("worker0_Rank-12.json", Some(12)),
            ("local_rank1_rank9.json", Some(9)),
            ("gmon.r5.4711", Some(5)),
            ("r3i0n5_4711.1623212756351.pt.trace.json", None),
            ("MPI Rank 2", Some(2)),
            ("cluster4_200691.1758927066581847260.pt.trace.json", None),
            ("nsysai-h100-2gpu-1s.sqlite", None),
            ("worker.1623212756351.json", None),
        ] {
            assert_eq!(marked_rank(name), rank, "{name}");
        }
    }

    #[test]
    fn a_field_is_the_rank_if_it_counts_from_zero_without_repeating() {
        let ranks = |names: &[&str]| counted_ranks(&names.iter().map(|&it| it.into()).collect::<Vec<_>>());
        assert_eq!(ranks(&["n0.job7.5.db", "n0.job7.0.db", "n1.job7.9.db"]), Some(vec![5, 0, 9]));
        assert_eq!(ranks(&["gmon.out.4711", "gmon.out.4712"]), None);
        assert_eq!(ranks(&["v0.db"]), None);
    }
}
