//! Builds the probe, so that it can be embedded and one file installs everything.
//!
//! Cargo cannot yet depend on another package's shared library, so this runs a second Cargo.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["probe", "spool", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    // OUT_DIR is <target>/<profile>/build/<package>/out. All profiles embed the same optimised
    // probe, so they share one folder for it.
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("embedded");
    let target = variable("TARGET");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--package=rankscope-probe", "--profile=probe", "--target", &target]);
    cargo.arg("--target-dir").arg(&target_dir).current_dir(&workspace);
    // Wrappers find their call site through the frame pointer. The library is never unloaded,
    // since its threads outlive any dlclose.
    cargo.args(["--", "--cfg=frame_pointers", "-Cforce-frame-pointers=yes", "-Clink-arg=-Wl,-z,nodelete"]);
    for inherited in ["RUSTC_WORKSPACE_WRAPPER", "CARGO_ENCODED_RUSTFLAGS", "OPT_LEVEL", "DEBUG"] {
        cargo.env_remove(inherited);
    }
    assert!(cargo.status().expect("Cargo runs").success(), "the probe did not build");

    let built = target_dir.join(target).join("probe/librankscope_probe.so");
    std::fs::copy(built, out_dir.join("probe.so")).expect("the probe was built");
}
