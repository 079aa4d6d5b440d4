//! Times, shares and lists of ranks as people write them.

/// The most runs of numbers that a list spells out.
const MAX_RUNS: usize = 6;

/// Three digits and a unit: `840 ns`, `1.25 ms`, `94.0 s`.
pub fn duration(ns: i64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let Some((size, unit)) = units.into_iter().find(|&(size, _)| ns.abs() as f64 >= size * 0.9995) else {
        return format!("{ns} ns");
    };
    let value = ns as f64 / size;
    format!("{value:.*} {unit}", usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995))
}

/// The same up to two minutes, and then `35 minutes`, `9 hours` or `12 days`.
pub fn long_duration(ns: i64) -> String {
    let units = [(86_400e9, "days"), (3_600e9, "hours"), (60e9, "minutes")];
    let unit = units.into_iter().find(|&(size, _)| ns as f64 >= 2.0 * size);
    unit.map_or_else(|| duration(ns), |(size, unit)| format!("{:.0} {unit}", ns as f64 / size))
}

/// A kind of something, as `report.json` has it.
pub fn spelled(kind: impl serde::Serialize) -> String {
    serde_json::to_value(kind).ok().and_then(|it| it.as_str().map(String::from)).unwrap_or_default()
}

/// A time since the start of a run: `8.2 s`, `12m05s` or `3h20m05s`.
pub fn moment(ns: i64) -> String {
    match ns / 1_000_000_000 {
        seconds @ 3600.. => format!("{}h{:02}m{:02}s", seconds / 3600, seconds / 60 % 60, seconds % 60),
        seconds @ 120.. => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{:.1} s", ns as f64 / 1e9),
    }
}

/// Three digits and a unit: `32 bytes`, `1.25 MiB`.
pub fn size(bytes: f64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
        .map(|(bits, unit)| (bytes / (1u64 << bits) as f64, unit));
    match units.into_iter().find(|&(value, _)| value >= 1.0) {
        Some((value, unit)) => {
            format!("{value:.*} {unit}", usize::from(value < 99.95) + usize::from(value < 9.995))
        }
        None => counted(bytes.round() as u64, "byte"),
    }
}

/// A ratio as a whole percentage.
pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

/// `0-3,7`, cut short if it is long. `numbers` is in order.
pub fn ranges(numbers: impl IntoIterator<Item = u32>) -> String {
    let (mut runs, mut count): (Vec<(u32, u32)>, _) = (Vec::new(), 0);
    for number in numbers {
        count += 1;
        match runs.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(number) => *last = number,
            _ => runs.push((number, number)),
        }
    }
    let spell = |&(first, last): &(u32, u32)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let shown = if runs.len() > MAX_RUNS { &runs[..MAX_RUNS / 2] } else { &runs };
    let list = shown.iter().map(spell).collect::<Vec<_>>().join(",");
    if shown.len() < runs.len() { format!("{list},… ({count} in all)") } else { list }
}

/// `rank 2`, or `ranks 0-3`.
pub fn numbered(noun: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let list = ranges(numbers);
    format!("{noun}{} {list}", if list.contains(['-', ',']) { "s" } else { "" })
}

/// `1 node`, or `4 nodes`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or_default();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// With its first letter in upper case.
pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_three_digits() {
        let written =
            [0, 999, 1_250_000, 9_996_000, 999_600_000, 94_000_000_000, 7_200_000_000_000].map(duration);
        assert_eq!(written, ["0 ns", "999 ns", "1.25 ms", "10.0 ms", "1.00 s", "94.0 s", "7200 s"]);
    }

    #[test]
    fn sizes_and_long_times_have_a_unit_that_fits() {
        assert_eq!(
            [1.0, 32.0, 1280.0, 150.0 * 1048576.0].map(size),
            ["1 byte", "32 bytes", "1.25 KiB", "150 MiB"]
        );
        assert_eq!(
            [90, 150, 7200].map(|seconds| long_duration(seconds * 1_000_000_000)),
            ["90.0 s", "2 minutes", "2 hours"]
        );
    }

    #[test]
    fn lists_of_ranks_stay_short() {
        assert_eq!(numbered("rank", [2]), "rank 2");
        assert_eq!(numbered("rank", [0, 1, 2, 3, 7]), "ranks 0-3,7");
        assert_eq!(numbered("rank", (0..1000).step_by(2)), "ranks 0,2,4,… (500 in all)");
    }
}
