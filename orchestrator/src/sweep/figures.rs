//! Figures of merit, from a job's output.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::Result;
use rankscope_history::Better;
use regex_lite::Regex;

/// A longer line is matched in pieces, so that memory does not grow with the output.
const LONGEST_LINE: u64 = 1 << 16;

/// Each figure's last match, in the first of `logs` that has one; and a remark for each that is not a number.
pub fn read(
    logs: &[PathBuf],
    figures: &[(String, Better)],
    patterns: &[String],
) -> Result<(BTreeMap<String, f64>, Vec<String>)> {
    let patterns = patterns.iter().map(|pattern| Regex::new(pattern)).collect::<Result<Vec<_>, _>>()?;
    let mut found: Vec<Option<String>> = vec![None; patterns.len()];
    for log in logs.iter().rev().filter(|_| !patterns.is_empty()) {
        let (mut reader, mut bytes) = (BufReader::new(File::open(log)?), Vec::new());
        while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
            // A progress meter ends its lines with a carriage return alone.
            for line in String::from_utf8_lossy(&bytes).split(['\r', '\n']).filter(|line| !line.is_empty()) {
                for (pattern, found) in patterns.iter().zip(&mut found) {
                    let group =
                        pattern.captures_iter(line).last().and_then(|it| it.iter().skip(1).flatten().next());
                    *found = group.map(|it| it.as_str().to_owned()).or(found.take());
                }
            }
            bytes.clear();
        }
    }
    let (mut values, mut remarks) = (BTreeMap::new(), Vec::new());
    for ((name, _), text) in figures.iter().zip(found) {
        let Some(text) = text else { continue };
        match number(&text) {
            Some(value) => drop(values.insert(name.clone(), value)),
            None => remarks.push(format!(
                "the pattern of the figure `{name}` matched `{text:.40}`, which is not a number like 1234.5 or 1.2e3"
            )),
        }
    }
    Ok((values, remarks))
}

/// Fortran writes an exponent with a `D`. A comma is refused, since `1,234` is read in two ways.
fn number(text: &str) -> Option<f64> {
    text.trim().replace(['D', 'd'], "e").parse().ok().filter(|value: &f64| value.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_match_counts_and_stdout_comes_first() {
        let folder = tempfile::tempdir().unwrap();
        let logs = ["out", "err"].map(|name| folder.path().join(name));
        std::fs::write(&logs[0], b"a=1\n\xff a=2\ra=3\r\nb= 1.5D+02\nc=1,234\nd=nan").unwrap();
        std::fs::write(&logs[1], "a=9\ne=7").unwrap();
        let names = ["a", "b", "c", "d", "e", "f"];
        let figures = names.map(|name| (name.to_owned(), Better::Higher));
        let (values, remarks) = read(&logs, &figures, &names.map(|name| format!("{name}=(.*)$"))).unwrap();
        assert_eq!(values, [("a".into(), 3.0), ("b".into(), 150.0), ("e".into(), 7.0)].into());
        assert!(remarks.len() == 2 && remarks[0].contains("`c` matched `1,234`"), "{remarks:?}");
    }
}
