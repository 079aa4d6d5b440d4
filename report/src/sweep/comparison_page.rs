//! Two runs side by side, as a page.

use maud::{Markup, html};
use rankscope_history::{Comparison, RunFacts};

use super::comparison::{self, CAVEAT, Line, Section};
use super::markup::{link, page, sentence, text};
use super::wording;
use crate::words::{capitalised, counted};

const MAX_PARTS: usize = 50;
const MAX_RANKS: usize = 32;

/// `reports` are the paths of the two runs' pages, from this one's folder. `verdict` is a sweep's, which rests on more runs.
pub fn comparison_page(compared: &Comparison, reports: [Option<String>; 2], verdict: Option<&str>) -> String {
    let findings = comparison::findings(compared);
    let sides = [("before", &compared.before), ("after", &compared.after)];
    let content = html! {
        h1 { (text(&compared.after.run)) " against " (text(&compared.before.run)) }
        @for (nth, words) in findings.iter().enumerate() { p.headline[nth == 0] { (sentence(words)) } }
        p.aside {
            @if let Some(verdict) = verdict {
                "These are a typical run of each side. Over all of the sweep's runs: " (sentence(verdict)) "."
            } @else { (CAVEAT) }
        }
        div.sides {
            @for ((side, run), report) in sides.into_iter().zip(reports) { (facts(side, run, report)) }
        }
        (table("As a whole", comparison::totals(compared), false))
        (table("Where the time goes", comparison::account(compared), true))
        (table("The functions, kernels and calls that changed most", comparison::parts(compared, MAX_PARTS), true))
        (table("The ranks that changed most", comparison::ranks(compared, MAX_RANKS), true))
    };
    page(&format!("{} against {}", compared.after.run, compared.before.run), content)
}

fn facts(side: &str, run: &RunFacts, report: Option<String>) -> Markup {
    let job = run.job.as_ref();
    let started = job.and_then(|job| jiff::Timestamp::from_nanosecond(job.start_wall_ns?.into()).ok());
    let facts = [
        ("Run", Some(run.run.clone())),
        ("Name", job.map(|job| job.name.clone()).filter(|name| !name.is_empty())),
        ("Began", started.map(|time| time.strftime("%Y-%m-%d %H:%M UTC").to_string())),
        ("Slurm job", job.and_then(|job| job.slurm_job.clone())),
        ("Night", job.and_then(|job| job.night).map(|night| night.to_string())),
        ("Commit", run.commit.as_ref().map(ToString::to_string)),
        ("Size", Some(format!("{} on {}", counted(run.ranks, "rank"), wording::list(&run.nodes)))),
        ("Outcome", Some(format!("{:?}", run.outcome).to_lowercase())),
    ];
    html! {
        section.(side) aria-label=(side) {
            h2 { (capitalised(side)) }
            dl { @for (name, value) in facts { @if let Some(value) = value { dt { (name) } dd { (text(&value)) } } } }
            @if let Some(report) = report { (link(&report, "Its report")) }
        }
    }
}

/// Lines in different units each have their own scale.
fn table(title: &str, Section { columns, lines }: Section, has_one_scale: bool) -> Markup {
    let longest = lines.iter().flat_map(|line| line.values).fold(0.0, f64::max);
    let bars = |Line { values, .. }: &Line| {
        let scale = if has_one_scale { longest } else { values[0].max(values[1]) }.max(f64::MIN_POSITIVE);
        html! { @for (side, value) in ["before", "after"].into_iter().zip(values) {
            i.(side) style={ "width: " (format!("{:.1}", 100.0 * value / scale)) "%" } {}
        } }
    };
    html! { @if !lines.is_empty() {
        h2 { (title) }
        div.wide { table.pairs aria-label=(title) {
            thead { tr {
                @for column in columns { th { (column) } }
                @for column in ["before", "after", "change"] { th.number.(column) { (column) } }
                th.bars {}
            } }
            tbody { @for line in &lines { tr {
                @for name in &line.names { td.words { (text(name)) } }
                @for figure in &line.figures { td.number { (figure) } }
                td.bars { (bars(line)) }
            } } }
        } }
    } }
}
