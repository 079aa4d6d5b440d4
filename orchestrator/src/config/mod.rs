//! The YAML job file, which `docs/yaml.md` describes.
//!
//! A file goes from bytes to text (`source`), to nodes (`yaml`), which get a point's values (`fill`), to the derived
//! structs of `file`, to a [`Job`].

mod capture;
mod de;
mod error;
mod file;
mod fill;
mod job;
mod matrix;
mod node;
mod placeholder;
mod profile;
mod scalars;
mod shell_text;
mod slurm;
mod source;
mod spelling;
mod sweep;
#[cfg(test)]
mod sweep_tests;
#[cfg(test)]
mod tests;
mod yaml;

use std::path::{Path, PathBuf};

pub use error::ConfigError;
use error::Problem;
pub use file::schema;
pub use job::{Command, Job, Launcher};
pub use profile::{Profile, ProfileOptions};
pub use scalars::GpuDetail;
pub use slurm::SlurmOption;
pub use sweep::{Sweep, SweepSettings};

/// Reads and checks a job file. Runs nothing, and reads no other file.
pub fn load(path: &Path) -> Result<Job, ConfigError> {
    load_as(path, Job::read)
}

/// The same for every point of the file's matrix.
pub fn load_sweep(path: &Path) -> Result<Sweep, ConfigError> {
    load_as(path, Sweep::read)
}

/// Whether a file has a `sweep` section.
pub fn has_sweep(path: &Path) -> Result<bool, ConfigError> {
    load_as(path, |root, _, _| Ok(root.get("sweep").is_some()))
}

/// Makes something of a file's root, its stem and its folder.
type Reader<T> = fn(&node::Node, String, PathBuf) -> Result<T, Problem>;

fn load_as<T>(path: &Path, read: Reader<T>) -> Result<T, ConfigError> {
    let without_text = |problem| ConfigError::new(path, "", problem);
    let text = source::read(path).map_err(without_text)?;
    let folder = source::folder(path).map_err(without_text)?;
    parse(path, folder, &text, read)
}

fn parse<T>(path: &Path, folder: PathBuf, text: &str, read: Reader<T>) -> Result<T, ConfigError> {
    let stem = error::printable(&path.file_stem().unwrap_or_default().to_string_lossy());
    yaml::parse(text).and_then(|root| read(&root, stem, folder)).map_err(|problem| {
        // Whatever YAML makes of a script, its complaint would be beside the point.
        let problem = if source::is_script(text) {
            Problem::of_file(
                "this is a batch or shell script, not a YAML job file. In a job file, the launch line goes \
                 under `command` and #SBATCH options go under `slurm`",
            )
        } else {
            problem.located(text, yaml::locate)
        };
        ConfigError::new(path, text, problem)
    })
}
