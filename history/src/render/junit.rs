//! An assessment as JUnit XML: a test case for each point.

use super::html::escape;
use super::wording;
use crate::assessment::TIME;
use crate::statistics::Verdict;
use crate::{Assessment, PointAssessment};

/// A regression is a failure, a run that did not complete is an error, and an inconclusive point is skipped.
pub fn junit(assessment: &Assessment) -> String {
    let count = |tag| assessment.points.iter().filter(|point| outcome(point) == Some(tag)).count();
    let name = escape(&assessment.night.sweep);
    let counts = format!(
        r#"tests="{}" failures="{}" errors="{}""#,
        assessment.points.len(),
        count("failure"),
        count("error")
    );
    let started = escape(assessment.night.started.get(..19).unwrap_or_default());
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!(r#"<testsuites name="rankscope" {counts}>"#),
        format!(
            r#"  <testsuite name="{name}" {counts} skipped="{}" timestamp="{started}">"#,
            count("skipped")
        ),
    ];
    for point in &assessment.points {
        let seconds = point.measures.iter().find(|it| it.name == TIME).map(|it| it.judgement.value);
        let time = seconds.map(|seconds| format!(r#" time="{seconds:.3}""#)).unwrap_or_default();
        lines.push(format!(r#"    <testcase classname="{name}" name="{}"{time}>"#, escape(&point.label)));
        if let Some(tag) = outcome(point) {
            let message = escape(&wording::remark(point).unwrap_or_default());
            lines.push(format!(r#"      <{tag} message="{message}">{message}</{tag}>"#));
        }
        let row = |([_, measure, _, baseline, tonight, change, interval, verdict], _): ([String; 8], _)| {
            escape(&format!(
                "{measure}: {verdict}; {tonight} against {baseline}, change {change} ({interval})"
            ))
        };
        let rows: Vec<String> = wording::rows(point).into_iter().map(row).collect();
        lines.extend([
            format!("      <system-out>{}</system-out>", rows.join("\n")),
            "    </testcase>".into(),
        ]);
    }
    lines.join("\n") + "\n  </testsuite>\n</testsuites>\n"
}

fn outcome(point: &PointAssessment) -> Option<&'static str> {
    match point.verdict {
        Verdict::Regressed => Some("failure"),
        _ if !point.failures.is_empty() => Some("error"),
        Verdict::Inconclusive => Some("skipped"),
        _ => None,
    }
}
