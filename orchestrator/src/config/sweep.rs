//! The `sweep` section, and a file read as all of its points.

use std::path::PathBuf;

use rankscope_history::{Better, Criteria, Point};

use super::error::{Problem, quoted};
use super::file::{self, Figure};
use super::fill::Filler;
use super::job::{Job, or_default};
use super::matrix::{Matrix, Values};
use super::node::{Entry, Node};
use super::scalars::{Count, Number, Percentage, ScalingWord, TimingWord};
use super::{de, placeholder};

/// Warm-up runs count too.
pub const MAX_RUNS: usize = 10_000;
const MAX_FIGURES: usize = 100;
/// Of all points' jobs together.
const MAX_EXPANDED_BYTES: usize = 128 << 20;
/// The sweep sets these itself, or could not follow jobs that had them.
const UNFIT_SLURM_OPTIONS: &[&str] = &["array", "clusters", "wait", "test-only"];

/// A checked file, with a job for each point.
#[derive(Debug)]
pub struct Sweep {
    /// The file's `name`, with any placeholder as its bare name.
    pub name: String,
    /// The absolute path of the file's folder.
    pub folder: PathBuf,
    /// At least one.
    pub points: Vec<(Point, Job)>,
    /// Shell code to run first: once for each different text that the points make of `build`.
    pub builds: Vec<String>,
    /// The rest of the section.
    pub settings: SweepSettings,
}

/// How a sweep is run and judged.
#[derive(Clone, Debug)]
pub struct SweepSettings {
    /// Measured runs of each point. At least 1.
    pub repeats: u32,
    /// Runs of each point that come first and are not measured.
    pub warmup: u32,
    /// The most runs at once, if the file says. At least 1.
    pub parallel: Option<u32>,
    /// How often a run that was interrupted is started again.
    pub retries: u32,
    /// The most tasks in an array, if the file says. At least 1.
    pub array_size: Option<u32>,
    /// How a night is judged.
    pub criteria: Criteria,
    /// For each of the criteria's figures, a regular expression with a group.
    pub patterns: Vec<String>,
    /// How many nights keep their timelines.
    pub keep: u32,
    /// Shell code.
    pub on_regression: Option<String>,
}

/// The section, checked as a whole even for a single run.
struct Section {
    matrix: Matrix,
    build: Option<Node>,
    settings: SweepSettings,
}

impl Section {
    fn read(root: &Node) -> Result<Self, Problem> {
        let (given, usual) = (file::sweep_section(root)?, Criteria::default());
        let mut matrix = or_default(given.matrix, Matrix::read)?;
        given.exclude.map(|rules| matrix.exclude(&rules)).transpose()?;
        given.build.as_ref().map(|build| build.texts("build")).transpose()?;
        let (figures, patterns) = or_default(given.figures, figures)?;
        let settings = SweepSettings {
            repeats: given.repeats.map_or(5, Count::value),
            warmup: given.warmup.map_or(0, Number::value),
            parallel: given.parallel.map(Count::value),
            retries: given.retries.map_or(2, Number::value),
            array_size: given.array_size.map(Count::value),
            criteria: Criteria {
                figures,
                time: given.time.map_or(usual.time, TimingWord::value),
                threshold: given.threshold.map_or(usual.threshold, Percentage::value),
                scaling: given.scaling.map_or(usual.scaling, ScalingWord::value),
            },
            patterns,
            keep: given.keep.map_or(7, Number::value),
            on_regression: given.on_regression.as_ref().map(on_regression).transpose()?,
        };
        Ok(Section { matrix, build: given.build, settings })
    }

    fn points(&self) -> Result<Vec<Values<'_>>, Problem> {
        let each = u128::from(self.settings.repeats) + u128::from(self.settings.warmup);
        let most = (MAX_RUNS as u128 / each) as usize;
        let points = self.matrix.points(most + 1)?;
        if points.len() <= most {
            return Ok(points);
        }
        let runs = self
            .matrix
            .size()
            .and_then(|size| Some(format!("{} runs ({size} points x {each})", size.checked_mul(each)?)));
        Err(Problem::of_file(format!(
            "the sweep has {}, and the limit is 10,000. Use fewer values or repeats, exclude points, or split the file",
            runs.unwrap_or("too many runs".into())
        )))
    }
}

impl Job {
    /// The job at the first point of the file's matrix, if it has one.
    pub(super) fn read(root: &Node, default_name: String, folder: PathBuf) -> Result<Self, Problem> {
        let entries = file::top_level(root)?;
        let matrix = Section::read(root)?.matrix;
        Self::at(root, &entries, Filler::for_run(&matrix.points(1)?[0]), default_name, folder)
    }
}

impl Sweep {
    pub(super) fn read(root: &Node, default_name: String, folder: PathBuf) -> Result<Sweep, Problem> {
        let entries = file::top_level(root)?;
        let section = Section::read(root)?;
        let without_braces = |typed: &str| placeholder::replace_all(typed.trim(), |_, name| name.into());
        let typed_name = root.get("name").and_then(Node::scalar);
        let name = typed_name.map_or(default_name.clone(), without_braces);
        let (mut points, mut builds, mut bytes) = (Vec::new(), Vec::new(), 0);
        for values in section.points()? {
            let job =
                Job::at(root, &entries, Filler::for_sweep(&values), default_name.clone(), folder.clone())?;
            let is_unfit = |name: &str| UNFIT_SLURM_OPTIONS.contains(&name);
            if let Some(option) = job.slurm.iter().find(|option| is_unfit(&option.name)) {
                return Err(Problem::of_file(format!(
                    "a sweep cannot have the Slurm option {}, since it queues and follows arrays of its own",
                    quoted(&option.name)
                )));
            }
            let point =
                Point(values.iter().map(|(name, choice)| (name.to_string(), choice.text())).collect());
            bytes += format!("{point:?}{job:?}").len();
            if let Some(mut build) = section.build.clone() {
                Filler::for_sweep(&values).fill("build", &mut build)?;
                let build = build.texts("build")?.join("\n");
                bytes += build.len();
                builds.extend((!builds.contains(&build)).then_some(build));
            }
            if bytes > MAX_EXPANDED_BYTES {
                return Err(Problem::of_file("the jobs of all points come to more than 128 MiB, the limit"));
            }
            points.push((point, job));
        }
        Ok(Sweep { name, folder, points, builds, settings: section.settings })
    }
}

fn on_regression(node: &Node) -> Result<String, Problem> {
    let Some(text) = node.scalar() else {
        return Err(node.mismatch("on_regression", "a string for the shell"));
    };
    match placeholder::find_all(text).next() {
        Some((range, _)) => Err(node
            .id
            .problem("`on_regression` runs once for all points, so it has no placeholders. It gets the verdicts on stdin")
            .narrowed_to(&text[range])),
        None => Ok(text.to_owned()),
    }
}

type Figures = (Vec<(String, Better)>, Vec<String>);

fn figures(section: &Node) -> Result<Figures, Problem> {
    let entries = section.entries("figures")?;
    if entries.len() > MAX_FIGURES {
        return Err(section.id.problem(format!("there are more than {MAX_FIGURES} figures, the limit")));
    }
    entries.iter().map(figure).collect()
}

fn figure(Entry { key, id, node }: &Entry) -> Result<((String, Better), String), Problem> {
    if key == "time" || key.trim().is_empty() {
        return Err(id.problem(format!("a figure cannot be called {}. Choose another name", quoted(key))));
    }
    let given = if node.scalar().is_some() { None } else { Some(de::read(key, node)?) };
    let Some(Figure { pattern: Some(node), better: Some(better) }) = given else {
        let needs = "needs a `pattern`, and `better: higher` or `better: lower`";
        return Err(id.problem(format!("the figure {} {needs}", quoted(key))));
    };
    // A block scalar ends with a line break, which no line of output has.
    let pattern = node.text("pattern")?.trim_end_matches('\n');
    match regex_lite::Regex::new(pattern) {
        Err(error) => Err(node.id.problem(format!("`pattern` is not a regular expression: {error}"))),
        Ok(regex) if regex.captures_len() < 2 => {
            Err(node.id.problem(r"`pattern` needs parentheses around the number, as in `rate: (\S+)`"))
        }
        Ok(_) => Ok(((key.clone(), better.0), pattern.to_owned())),
    }
}
