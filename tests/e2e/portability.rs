//! The probe that the binary carries must load on older systems than the one that built it.

use std::collections::BTreeSet;

use crate::support::Need::{Program, Tool};
use crate::support::{Lab, Mpi, require, tools};

/// RHEL 8's.
const OLDEST_GLIBC: [u32; 2] = [2, 28];

const PROGRAM: &str = r#"
#include <gnu/libc-version.h>
#include <mpi.h>
#include <stdio.h>

int main(void) {
    MPI_Init(NULL, NULL);
    for (int round = 0; round < 3; round++) MPI_Barrier(MPI_COMM_WORLD);
    printf("[%s]", gnu_get_libc_version());
    return MPI_Finalize();
}
"#;

#[test]
fn the_probe_asks_for_no_glibc_version_after_2_28() {
    require!(Program("readelf"));
    let listing = read_probe("--version-info");
    let needs = listing.split_once("Version needs section").expect("the probe needs some versions").1;
    let versions: Vec<&str> = needs.split_whitespace().filter_map(|it| it.strip_prefix("GLIBC_")).collect();
    assert!(!versions.is_empty(), "{listing}");
    for version in versions {
        // Those that are no numbers, such as ABI_DT_RELR, are all younger.
        let numbers: Result<Vec<u32>, _> = version.split('.').map(str::parse).collect();
        assert!(
            numbers.is_ok_and(|numbers| numbers[..] <= OLDEST_GLIBC[..]),
            "the probe needs GLIBC_{version}. See to these in orchestrator/build.rs or probe/src/portability:\n{}",
            read_probe("--dyn-syms")
                .lines()
                .filter(|it| it.contains(&format!("@GLIBC_{version}")))
                .collect::<Vec<_>>()
                .join("\n")
        );
    }
}

#[test]
fn the_probe_needs_only_glibc() {
    require!(Program("readelf"));
    let listing = read_probe("--dynamic");
    let needed: BTreeSet<&str> = (listing.lines().filter(|line| line.contains("(NEEDED)")))
        .filter_map(|line| line.split(['[', ']']).nth(1))
        .filter(|name| !name.starts_with("ld-linux"))
        .collect();
    assert_eq!(needed, ["libc.so.6", "libdl.so.2", "libpthread.so.0"].into());
}

/// Anything else would replace the application's function of that name.
#[test]
fn the_probe_exports_only_its_entry_points() {
    require!(Program("readelf"));
    let listing = read_probe("--dyn-syms");
    let exported: Vec<&str> = (listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()))
        .filter_map(|columns| match columns[..] {
            [_, _, _, _, "GLOBAL" | "WEAK" | "UNIQUE", .., name] if !columns.contains(&"UND") => Some(name),
            _ => None,
        })
        .collect();
    assert!(exported.contains(&"MPI_Send"), "{listing}");
    let is_entry = |name: &str| {
        ["MPI_", "PMPI_", "nccl", "cupti", "acc_register_library", "InitializeInjection", "_mcleanup"]
            .iter()
            .chain(&["mca_base_var_process_env_list", "PMIx_Spawn_nb"])
            .any(|it| name.starts_with(it))
            || [
                "__gmon_start__",
                "dlopen",
                "dlsym",
                "execv",
                "execve",
                "execvp",
                "execvpe",
                "fexecve",
                "posix_spawn",
                "posix_spawnp",
                "readv",
                "writev",
            ]
            .contains(&name)
    };
    assert_eq!(exported.into_iter().filter(|name| !is_entry(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn ranks_that_run_on_glibc_2_28_are_recorded() {
    require!(Tool("glibc"), Tool("mpich"));
    let lab = Lab::local().with(Mpi::Mpich);
    lab.write("old.c", PROGRAM);
    // Unlike a RUNPATH, the program's RPATH also decides where the probe's own libraries come from.
    // conda's MPICH brings a libgcc_s that is as undemanding as RHEL's.
    lab.ok(&format!(
        r#"tools={}
        root=$(echo "$tools"/glibc/*-conda-linux-gnu/sysroot)
        gcc --sysroot="$root" -B"$root/usr/lib64" -L"$root/lib64" -I"$tools/mpich/include" -L"$tools/mpich/lib" \
            -Wl,--dynamic-linker="$root/lib64/ld-2.28.so" \
            -Wl,--disable-new-dtags,-rpath,"$root/lib64:$tools/mpich/lib" -o old old.c -lmpi"#,
        shlex::try_quote(tools().to_str().unwrap()).unwrap()
    ));
    assert_eq!(lab.ok("rankscope run -o run -- mpiexec -n 2 ./old"), "[2.28][2.28]");
    let run = lab.run("run");
    run.assert_whole(2);
    let calls = run.rows("SELECT name, count(*) FROM events GROUP BY name");
    assert_eq!(calls, ["MPI_Barrier 6", "MPI_Finalize 2", "MPI_Init 2"]);
}

/// What `readelf` says about the library that a job finds preloaded.
fn read_probe(option: &str) -> String {
    Lab::local()
        .ok(&format!(r#"rankscope run -o run -- sh -c 'readelf --wide {option} "$SLURM_RANKSCOPE_PROBE"'"#))
}
