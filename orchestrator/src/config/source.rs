//! From a path to the text of a job file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::error::{Place, Problem};

const MAX_FILE_BYTES: usize = 1 << 20;

/// The file's text, with `\n` line ends and no byte-order mark.
pub(super) fn read(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    // A pipe or device has no size to ask for, so the limit is on the read itself.
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Problem::of_file("the file is larger than 1 MiB, the limit for a job file"));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        Place::after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]))
            .problem("the file is not UTF-8 text. Save it as UTF-8")
    })?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.split_inclusive('\n').map(with_plain_spaces).collect())
}

/// Text that was copied from a web page has no-break spaces, which YAML takes for letters. Those in a line's
/// indentation and after its key become spaces, and those in its value stay.
fn with_plain_spaces(line: &str) -> String {
    const SPACES: [char; 2] = [' ', '\u{a0}'];
    let content = line.trim_start_matches([' ', '\u{a0}', '-']);
    let after_key = content.trim_start_matches(|c: char| c.is_alphanumeric() || "-_/.".contains(c));
    let value = after_key.strip_prefix(':').map_or(content, |it| it.trim_start_matches(SPACES));
    line[..line.len() - value.len()].replace(SPACES, " ") + value
}

/// The folder that holds `path`. A link to a job file counts as lying where the link does.
pub(super) fn folder(path: &Path) -> Result<PathBuf, Problem> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new(".")).canonicalize().map_err(unreadable)
}

/// Whether the text has the marks of a script and not the one key that every job file has.
pub(super) fn is_script(text: &str) -> bool {
    let has_line = |start| text.lines().any(|line| line.starts_with(start));
    (text.starts_with("#!") || has_line("#SBATCH")) && !has_line("command:")
}

fn unreadable(error: io::Error) -> Problem {
    Problem::of_file(match error.kind() {
        io::ErrorKind::NotFound => "no such file".to_owned(),
        io::ErrorKind::IsADirectory => "this is a directory. Give the path of a YAML job file".to_owned(),
        _ => format!("cannot read the file: {error}"),
    })
}
