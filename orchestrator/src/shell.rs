//! Words and code for a shell, its variables, and programs on the path.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

/// One word that every POSIX shell reads as exactly this text.
pub fn quote(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,+@%".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

pub fn bash(code: &str) -> Command {
    let mut bash = Command::new("bash");
    bash.args(["-c", code, "rankscope"]);
    bash
}

/// A line after which bash exits at the first failure in the key `key`. Unlike `set -e`, it spares the insides of
/// functions such as `module`.
pub fn stop_at_failure(key: &str) -> String {
    format!(r#"trap 'status=$?; echo "rankscope: {key} failed at: $BASH_COMMAND" >&2; exit $status' ERR"#)
}

/// The number in an environment variable.
pub fn number<T: FromStr>(variable: &str) -> Option<T> {
    std::env::var(variable).ok()?.parse().ok()
}

/// The file that a shell would run for this name.
pub fn find(program: impl AsRef<OsStr>) -> Option<PathBuf> {
    let program = Path::new(program.as_ref());
    let is_runnable =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    if program.as_os_str().as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_runnable);
    }
    // The default is that of `execvp`.
    let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(is_runnable)
}

/// A program's name without its folder or any suffix, so that `/usr/bin/mpirun.openmpi` is `mpirun`.
pub fn stem(program: impl AsRef<OsStr>) -> String {
    let name = Path::new(program.as_ref()).file_name().unwrap_or_default().to_string_lossy();
    name.split('.').find(|part| !part.is_empty()).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_shell_reads_quoted_words_back() {
        let words = ["", "a b", "it's", "$HOME `id` \\ \"", "x=y", "~", "*", "line\nbreak", "{a,b}", "!é"];
        for shell in ["sh", "bash"] {
            let script = format!("printf '%s\\0' {}", join(words));
            let output = Command::new(shell).args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("\0") + "\0");
        }
    }
}
