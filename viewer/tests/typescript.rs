//! Keeps the page's TypeScript types of `report.json` the same as the Rust ones.

use std::collections::BTreeMap;

use rankscope_analysis::{AccountKind, OverRanks, Report, RowLimits, hotspots::Surplus};
use rankscope_report::WordedFinding;
use ts_rs::{Config, TS, TypeVisitor};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web/src/data/report.ts");

/// The declarations of types and of all that they refer to, by name.
#[derive(Default)]
struct Declarations(BTreeMap<String, String>);

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        let config = Config::new().with_large_int("number");
        if T::output_path().is_some() && self.0.insert(T::ident(&config), T::decl(&config)).is_none() {
            T::visit_dependencies(self);
        }
    }
}

#[test]
fn the_page_has_the_types_of_the_report() {
    let mut declarations = Declarations::default();
    declarations.visit::<Report>();
    declarations.visit::<WordedFinding>();
    declarations.visit::<OverRanks>();
    declarations.visit::<AccountKind>();
    declarations.visit::<RowLimits>();
    declarations.visit::<Surplus>();
    let mut source =
        "// Made from the Rust types by `make web-types`. `docs/report.md` defines each field.\n".to_owned();
    for declaration in declarations.0.values() {
        let code = declaration
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with(['/', '*']));
        source += &format!("export {}\n", Vec::from_iter(code).join(" "));
    }
    if std::env::var_os("UPDATE_TYPES").is_some() {
        std::fs::write(FILE, &source).unwrap();
    }
    assert!(std::fs::read_to_string(FILE).unwrap() == source, "{FILE} is out of date. Run `make web-types`");
}
