//! An assessment as JUnit XML: a test case for each point.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use rankscope_history::statistics::Verdict;
use rankscope_history::{Assessment, PointAssessment, TIME};

use super::markup::text;
use super::rows::{Row, rows};
use super::sentences;

/// A regression is a failure, a run that did not complete is an error, and an inconclusive point is skipped.
pub fn junit(assessment: &Assessment) -> String {
    let night = &assessment.night;
    let mut suite = TestSuite::new(text(&night.sweep));
    // JUnit's schema takes a local time with no offset, which `set_timestamp` cannot write.
    suite.extra.insert("timestamp".into(), text(night.started.get(..19).unwrap_or_default()).into());
    suite.add_test_cases(assessment.points.iter().map(|point| test_case(&night.sweep, point)));
    Report::new("rankscope").add_test_suite(suite).to_string().expect("writing to memory does not fail")
}

fn test_case(sweep: &str, point: &PointAssessment) -> TestCase {
    let mut status = match point.verdict {
        Verdict::Regressed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ if !point.failures.is_empty() => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::Inconclusive => TestCaseStatus::skipped(),
        _ => TestCaseStatus::success(),
    };
    let message = text(&sentences::remark(point).unwrap_or_default());
    status.set_message(&message).set_description(&message);
    let line = |row: Row| {
        let [_, measure, _, baseline, tonight, change, interval, verdict] = row.cells();
        text(&format!("{measure}: {verdict}; {tonight} against {baseline}, change {change} ({interval})"))
    };
    let mut case = TestCase::new(text(&point.label), status);
    case.set_classname(text(sweep)).set_system_out(Vec::from_iter(rows(point).map(line)).join("\n"));
    let time = point.measures.iter().find(|measure| measure.name == TIME);
    case.time = time.and_then(|time| Duration::try_from_secs_f64(time.judgement.value).ok());
    case
}
