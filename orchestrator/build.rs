//! Builds the probe, so that it can be embedded and one file installs everything.
//!
//! Cargo cannot yet depend on another package's shared library, so this runs a second Cargo.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Functions to which glibc gave a new version after 2.28 with no change in what they do, under the
/// library that had them then. `gettid` is new, but the standard library does without it.
const MOVED: [(&str, &str, &str); 2] = [
    ("libdl.so", "libdl.so.2", "dladdr dladdr1 dlclose dlerror dlinfo dlopen dlsym dlvsym"),
    (
        "libpthread.so",
        "libpthread.so.0",
        "gettid pthread_attr_getguardsize pthread_attr_getstack pthread_attr_setstacksize pthread_create
         pthread_detach pthread_getattr_np pthread_getname_np pthread_getspecific pthread_join
         pthread_key_create pthread_key_delete pthread_once pthread_setname_np pthread_setspecific
         pthread_sigmask",
    ),
];

/// Set while working on the probe, this builds it in seconds and makes it slower to run.
const QUICK: &str = "RANKSCOPE_QUICK_PROBE";

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in
        ["probe", "spool", "cpython", "trace/src/communicating_kernel.rs", "Cargo.toml", "Cargo.lock"]
    {
        println!("cargo::rerun-if-changed=../{input}");
    }
    println!("cargo::rerun-if-changed=../slurm/prolog-starter.c");
    println!("cargo::rerun-if-env-changed={QUICK}");
    let profile = if env::var_os(QUICK).is_some() { "probe-quick" } else { "probe" };
    // OUT_DIR is <target>/<profile>/build/<package>/out. All profiles embed the same optimised
    // probe, so they share one folder for it.
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("embedded");
    let target = variable("TARGET");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--package=rankscope-probe", "--profile", profile, "--target", &target]);
    cargo.arg("--target-dir").arg(&target_dir).current_dir(&workspace);
    // Wrappers find their call site through the frame pointer. The library is never unloaded,
    // since its threads outlive any dlclose.
    cargo.args(["--", "--cfg=frame_pointers", "-Cforce-frame-pointers=yes", "-Clink-arg=-Wl,-z,nodelete"]);
    // Ports that are younger than the move have no such libraries to depend on.
    if ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&target.as_str()) {
        cargo.arg("-L").arg(old_glibc_outline(&out_dir, &target_dir.join(&target)));
    }
    for inherited in
        ["RUSTC_WORKSPACE_WRAPPER", "CARGO_ENCODED_RUSTFLAGS", "OPT_LEVEL", "DEBUG", "CUDARC_CUDA_VERSION"]
    {
        cargo.env_remove(inherited);
    }
    assert!(cargo.status().expect("Cargo runs").success(), "the probe did not build");

    let built = target_dir.join(&target).join(profile).join("librankscope_probe.so");
    fs::copy(built, out_dir.join("probe.so")).expect("the probe was built");

    // The library under whose name NCCL looks for a profiler plugin.
    let tables = workspace.join("probe/src/nccl/plugin/tables.c");
    small_library(&tables, &["-Wl,-soname,libnccl-profiler.so"], &out_dir.join("nccl.so"));
    let starter = workspace.join("slurm/prolog-starter.c");
    small_library(&starter, &["-fno-stack-protector", "-lc"], &out_dir.join("prolog-starter.so"));
    let narrow: &[&str] = if target.starts_with("x86_64") { &["-m32"] } else { &[] };
    fs::write(out_dir.join("empty.c"), "static char unused __attribute__((used));\n")
        .expect("it is writable");
    small_library(&out_dir.join("empty.c"), narrow, &out_dir.join("empty.so"));
}

fn small_library(source: &Path, options: &[&str], library: &Path) {
    let mut compiler = cc::Build::new().cargo_metadata(false).get_compiler().to_command();
    compiler.args(["-shared", "-nostdlib", "-s", "-Wl,-z,noexecstack"]).arg(source).args(options);
    let status = compiler.arg("-o").arg(library).status().expect("the C compiler runs");
    assert!(status.success(), "{} did not build", source.display());
}

/// Makes libraries with the names of the old ones and empty functions, for the linker's eyes only,
/// and returns their folder.
///
/// The linker meets them before libc. So the probe asks for these functions by name alone, and for the
/// libraries that hold them in glibc 2.28, which later versions keep as empty shells. Unlike `.symver`,
/// this needs no table of versions for each architecture, and reaches code that was compiled apart.
fn old_glibc_outline(scratch: &Path, parent: &Path) -> PathBuf {
    // Cargo links again only if an argument has changed.
    let content = BuildHasherDefault::<DefaultHasher>::default().hash_one(MOVED);
    let folder = parent.join(format!("glibc-outline-{content:016x}"));
    fs::create_dir_all(&folder).expect("the target folder is writable");
    for (file, soname, functions) in MOVED {
        let (source, library) = (scratch.join("outline.c"), scratch.join(file));
        let code: String =
            functions.split_whitespace().map(|name| format!("void {name}(void) {{}}\n")).collect();
        fs::write(&source, code).expect("the target folder is writable");
        let mut compiler = cc::Build::new().cargo_metadata(false).get_compiler().to_command();
        compiler.args(["-shared", "-nostdlib", "-fno-builtin", &format!("-Wl,-soname,{soname}"), "-o"]);
        let status = compiler.arg(&library).arg(&source).status().expect("the C compiler runs");
        assert!(status.success(), "the outline of {soname} did not build");
        // A build of another profile may be reading the folder.
        fs::rename(library, folder.join(file)).expect("the target folder is writable");
    }
    folder
}
