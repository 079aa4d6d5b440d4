//! A run, seen as its users see it: through `report --json` and `sql`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Lab;

pub struct Run<'a> {
    lab: &'a Lab,
    /// Its directory, within the lab.
    pub name: String,
    pub report: Value,
}

impl<'a> Run<'a> {
    pub(super) fn open(lab: &'a Lab, name: &str) -> Run<'a> {
        let mut run = Run { lab, name: name.into(), report: Value::Null };
        run.report = run.json(&["report", name, "--json"]);
        run
    }

    fn json(&self, arguments: &[&str]) -> Value {
        let output = self.lab.command("rankscope \"$@\"").arg("bash").args(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub fn step(&self, step: usize) -> Value {
        self.json(&["report", &self.name, "--json", "--step", &step.to_string()])
    }

    /// The rows of a query, as objects.
    pub fn sql(&self, query: &str) -> Vec<Value> {
        serde_json::from_value(self.json(&["sql", &self.name, query, "--json"])).unwrap()
    }

    /// The rows of a query, each as its values with spaces between them and `-` for null.
    pub fn rows(&self, query: &str) -> Vec<String> {
        let text = |value: &Value| {
            value.as_str().map_or(if value.is_null() { "-".into() } else { value.to_string() }, String::from)
        };
        self.sql(query)
            .iter()
            .map(|row| row.as_object().unwrap().values().map(text).collect::<Vec<_>>().join(" "))
            .collect()
    }

    /// The one whole number that a query gives.
    pub fn number(&self, query: &str) -> i64 {
        self.rows(query).concat().parse().unwrap_or_else(|_| panic!("`{query}` gave {:?}", self.rows(query)))
    }

    /// How often a rank made each MPI call.
    pub fn calls(&self, rank: u32) -> BTreeMap<String, i64> {
        let rows = self.sql(&format!(
            "SELECT name, sum(count) AS n FROM events WHERE kind = 'mpi' AND rank = {rank} GROUP BY name"
        ));
        rows.iter().map(|row| (row["name"].as_str().unwrap().into(), row["n"].as_i64().unwrap())).collect()
    }

    /// The job's name, outcome and exit code.
    pub fn outcome(&self) -> Value {
        Value::from_iter(["name", "outcome", "exit_code"].map(|key| self.report["job"][key].clone()))
    }

    pub fn warnings(&self) -> String {
        let warnings = self.report["trust"]["warnings"].as_array().unwrap();
        warnings.iter().map(|warning| warning.as_str().unwrap()).collect::<Vec<_>>().join("\n")
    }

    /// Every one of so many ranks is there, with nothing lost, out of order or warned of.
    #[track_caller]
    pub fn assert_whole(&self, ranks: u64) {
        let trust = &self.report["trust"];
        let figures = ["ranks_expected", "ranks_captured", "events_lost", "causality_violations"]
            .map(|key| trust[key].as_u64());
        assert_eq!((figures, self.warnings()), ([ranks, ranks, 0, 0].map(Some), String::new()));
    }
}
