//! Puts places in the source into a rank database, with the text of the hot lines, so that the profile reads
//! without the files.

use std::collections::BTreeMap;

use rankscope_symbols::Location;
use rankscope_trace::{Frame, RankWriter};

const MOST_LINES: usize = 100;
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARS: usize = 200;

/// The frame to store for a location in an executable or a library.
pub fn frame_at<'a>(location: &'a Location, module: &'a str) -> Frame<'a> {
    let &Location { ref function, ref file, line, inlined, named } = location;
    Frame { function, file: file.as_deref(), line, module, inlined, named }
}

/// Keeps the text of the heaviest of `lines`, each of which is a file, a line and a weight. A line may
/// come several times. A file that cannot be read is passed over.
pub fn keep_hot_lines<'a>(writer: &mut RankWriter, lines: impl IntoIterator<Item = (&'a str, u32, i64)>) {
    let mut weights: BTreeMap<(&str, u32), i64> = BTreeMap::new();
    for (file, line, weight) in lines {
        *weights.entry((file, line)).or_default() += weight;
    }
    let mut hottest: Vec<_> = weights.into_iter().collect();
    hottest.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
    hottest.truncate(MOST_LINES);
    hottest.sort();
    for lines in hottest.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
        let ((file, _), _) = lines[0];
        let is_source = std::fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
        let Some(Ok(content)) = is_source.then(|| std::fs::read(file)) else { continue };
        let all: Vec<&[u8]> = content.split(|&byte| byte == b'\n').collect();
        for &((_, line), _) in lines {
            if let Some(text) = all.get((line as usize).wrapping_sub(1)) {
                let text = String::from_utf8_lossy(text).replace('\t', " ");
                writer.add_source_line(
                    file,
                    line,
                    &text.trim().chars().take(MAX_LINE_CHARS).collect::<String>(),
                );
            }
        }
    }
}
