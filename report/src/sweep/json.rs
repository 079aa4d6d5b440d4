//! The JSON of `sweep`, `history` and `compare`: the results with their sentences. Scripts rely on these names.

use rankscope_history::{Assessment, Comparison, Curve, Difference, PointAssessment};
use serde_json::{Value, json};

use super::{sentences, wording};

/// The version of these layouts.
const FORMAT: u32 = 1;

/// The content of `verdict.json`.
pub fn verdict_json(assessment: &Assessment) -> Value {
    json!({
        "format": FORMAT,
        "night": assessment.night,
        "points": Value::from_iter(assessment.points.iter().map(point)),
        "slow_nodes": assessment.slow_nodes,
        "scaling": Value::from_iter(assessment.scaling.iter().map(curve)),
    })
}

/// What `rankscope compare --json` prints.
pub fn comparison_json(comparison: &Comparison) -> Value {
    let mut fields = json!({ "format": FORMAT, "before": comparison.before, "after": comparison.after });
    add_difference(&mut fields, &comparison.difference);
    let clauses = [sentences::comparison(comparison), sentences::account(&comparison.difference)];
    fields["text"] = clauses.concat().join("; ").into();
    fields
}

fn point(point: &PointAssessment) -> Value {
    let mut fields = json!({
        "label": point.label,
        "parameters": point.parameters,
        "verdict": point.verdict,
        "text": sentences::explanation(point),
        "since": point.since,
        "difference": null,
        "slow_node": point.slow_node,
        "measures": point.measures,
        "unmeasured": point.unmeasured,
        "runs_completed": point.runs_completed,
        "failures": point.failures,
        "disturbances": point.disturbances,
        "run": point.run,
        "baseline_run": point.baseline_run,
    });
    if let Some(difference) = &point.difference {
        add_difference(&mut fields["difference"], difference);
    }
    fields
}

fn add_difference(fields: &mut Value, difference: &Difference) {
    fields["before_ns"] = json!(difference.before_ns);
    fields["after_ns"] = json!(difference.after_ns);
    fields["change"] = json!(difference.change);
    fields["account"] = json!(difference.account);
    fields["moved"] = json!(difference.moved);
    fields["late_ranks"] = json!(difference.late_ranks);
    fields["finding"] = json!(difference.finding);
    fields["cause"] = json!(difference.cause);
    fields["parts"] = json!(difference.parts);
    fields["circumstances"] = sentences::circumstances(difference).into();
}

fn curve(curve: &Curve) -> Value {
    json!({
        "label": curve.label,
        "scaling": curve.scaling,
        "points": curve.points,
        "gives_way": curve.gives_way.map(|decline| wording::factor(decline.factor)),
        "text": sentences::curve(curve),
    })
}
