//! The `sweep` section, and a file read as all of its points.

use std::path::PathBuf;

use rankscope_history::{Better, Criteria, Point, Scaling, Timing};

use super::error::{Problem, quoted};
use super::fill::Filler;
use super::job::{self, Job};
use super::mapping::{self, Entry};
use super::matrix::{Matrix, Values};
use super::placeholder;
use super::tree::Node;

#[rustfmt::skip]
pub(super) const KEYS: &[&str] = &[
    "matrix", "exclude", "repeats", "warmup", "build", "parallel", "retries", "array_size", "figures", "time",
    "threshold", "scaling", "keep", "on_regression",
];
pub(super) const FIGURE_KEYS: &[&str] = &["pattern", "better"];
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
pub(super) struct Section<'a> {
    pub matrix: Matrix,
    build: Option<&'a Node>,
    settings: SweepSettings,
}

impl<'a> Section<'a> {
    /// `file` is the top level.
    pub fn read(file: &[Entry<'a>]) -> Result<Self, Problem> {
        let node = file.iter().find(|entry| entry.key == "sweep").map(|entry| entry.node);
        let entries = node.map(|node| mapping::entries(node, "sweep")).transpose()?.unwrap_or_default();
        let (mut matrix, mut exclude, mut build) = (Matrix::default(), None, None);
        let mut settings = SweepSettings {
            repeats: 5,
            warmup: 0,
            parallel: None,
            retries: 2,
            array_size: None,
            criteria: Criteria::default(),
            patterns: Vec::new(),
            keep: 7,
            on_regression: None,
        };
        for entry in &entries {
            let (key, node) = (entry.key.as_str(), entry.node);
            let number = || node.convert(key, "a whole number from 0", |text| text.parse().ok());
            match key {
                _ if node.is_null() && KEYS.contains(&key) => {}
                "matrix" => matrix = Matrix::read(node)?,
                "exclude" => exclude = Some(node),
                "repeats" => settings.repeats = node.count(key)?,
                "warmup" => settings.warmup = number()?,
                "build" => build = node.texts(key).map(|_| Some(node))?,
                "parallel" => settings.parallel = Some(node.count(key)?),
                "retries" => settings.retries = number()?,
                "array_size" => settings.array_size = Some(node.count(key)?),
                "figures" => (settings.criteria.figures, settings.patterns) = figures(node)?,
                "time" => {
                    settings.criteria.time =
                        one_of(node, key, [("wall", Timing::Wall), ("window", Timing::Window)])?
                }
                "threshold" => {
                    settings.criteria.threshold =
                        node.convert(key, "a percentage with its sign, like `2%`", percentage)?
                }
                "scaling" => {
                    settings.criteria.scaling =
                        one_of(node, key, [("strong", Scaling::Strong), ("weak", Scaling::Weak)])?
                }
                "keep" => settings.keep = number()?,
                "on_regression" => settings.on_regression = Some(on_regression(node)?),
                _ if job::KEYS.contains(&key) => {
                    return Err(entry.place.problem(format!(
                        "{} belongs at the top of the file, outside `sweep`",
                        quoted(key)
                    )));
                }
                _ => return Err(entry.unknown(KEYS)),
            }
        }
        exclude.map(|rules| matrix.exclude(rules)).transpose()?;
        Ok(Section { matrix, build, settings })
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

impl Sweep {
    pub(super) fn read(root: &Node, default_name: String, folder: PathBuf) -> Result<Sweep, Problem> {
        let entries = job::top_level(root)?;
        let section = Section::read(&entries)?;
        let typed_name =
            entries.iter().find(|it| it.key == "name" && !it.node.is_null()).and_then(|it| it.node.scalar());
        let name =
            typed_name.map_or(default_name.clone(), |it| placeholder::replace_all(it.trim(), str::to_owned));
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
            if let Some(mut build) = section.build.cloned() {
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

fn one_of<T: Copy>(node: &Node, key: &str, words: [(&str, T); 2]) -> Result<T, Problem> {
    let find = |text: &str| words.iter().find(|it| it.0.eq_ignore_ascii_case(text)).map(|it| it.1);
    node.convert(key, &format!("`{}` or `{}`", words[0].0, words[1].0), find)
}

/// The sign is needed, since `0.5` may mean a half or half a percent.
fn percentage(text: &str) -> Option<f64> {
    let number: f64 = text.strip_suffix('%')?.trim_end().parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number / 100.0)
}

fn on_regression(node: &Node) -> Result<String, Problem> {
    let Some(text) = node.scalar() else {
        return Err(node.mismatch("on_regression", "a string for the shell"));
    };
    match placeholder::find_all(text).next() {
        Some((range, _)) => Err(node
            .place
            .problem("`on_regression` runs once for all points, so it has no placeholders. It gets the verdicts on stdin")
            .narrowed_to(&text[range])),
        None => Ok(text.to_owned()),
    }
}

type Figures = (Vec<(String, Better)>, Vec<String>);

fn figures(section: &Node) -> Result<Figures, Problem> {
    let entries = mapping::entries(section, "figures")?;
    if entries.len() > MAX_FIGURES {
        return Err(section.place.problem(format!("there are more than {MAX_FIGURES} figures, the limit")));
    }
    entries.iter().map(figure).collect()
}

fn figure(Entry { key, place, node }: &Entry) -> Result<((String, Better), String), Problem> {
    if key == "time" || key.trim().is_empty() {
        return Err(place.problem(format!("a figure cannot be called {}. Choose another name", quoted(key))));
    }
    let incomplete = || {
        place.problem(format!(
            "the figure {} needs a `pattern`, and `better: higher` or `better: lower`",
            quoted(key)
        ))
    };
    let entries = mapping::entries(node, key)
        .map_err(|problem| if node.scalar().is_some() { incomplete() } else { problem })?;
    if let Some(entry) = entries.iter().find(|entry| !FIGURE_KEYS.contains(&entry.key.as_str())) {
        return Err(entry.unknown(FIGURE_KEYS));
    }
    let given = |key: &str| {
        entries.iter().find(|it| it.key == key && !it.node.is_null()).map(|it| it.node).ok_or_else(incomplete)
    };
    let better = one_of(given("better")?, "better", [("higher", Better::Higher), ("lower", Better::Lower)])?;
    let node = given("pattern")?;
    // A block scalar ends with a line break, which no line of output has.
    let pattern = node.text("pattern")?.trim_end_matches('\n');
    match regex_lite::Regex::new(pattern) {
        Err(error) => Err(node.place.problem(format!("`pattern` is not a regular expression: {error}"))),
        Ok(regex) if regex.captures_len() < 2 => {
            Err(node.place.problem(r"`pattern` needs parentheses around the number, as in `rate: (\S+)`"))
        }
        Ok(_) => Ok(((key.clone(), better), pattern.to_owned())),
    }
}
