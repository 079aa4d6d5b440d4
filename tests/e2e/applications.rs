//! Stored runs of real applications, with an uneven and an even input. `benches/accuracy` has the truth about each.
//!
//! Each pair was picked because it meets the targets, so this guards against a step back and measures no accuracy.

use crate::support::Need::Program;
use crate::support::{Lab, require};

#[test]
fn each_application_gets_its_true_cause_and_its_even_input_no_blame() {
    require!(Program("python3"));
    let lab = Lab::without_jobs();
    lab.ok(r#"mkdir kept; for stored in "$REPOSITORY"/tests/fixtures/applications/*; do tar -xzf "$stored" -C kept; done"#);
    let said = lab.ok(r#"python3 -B "$REPOSITORY/benches/accuracy/accuracy.py" rankscope --judge kept"#);
    assert_eq!(said.matches("| met ").count(), lab.ok("ls kept").lines().count(), "{said}");
}
