//! Programs that are particular about what is preloaded, or into which nothing can be.

use super::{APP, as_alone, ranks_with_sends};
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, require, tools};

#[test]
fn a_sanitized_program_runs_however_its_options_are_set() {
    let lab = Lab::local();
    lab.write("app.c", "int main(void) { __builtin_puts(\"ok\"); }\n");
    let own_options =
        "const char *__asan_default_options(void) { return \"exitcode=42:log_path=asan-log\"; }";
    let overflow = "int main(void) { volatile char *bytes = __builtin_malloc(1); return bytes[1]; }";
    lab.write("own.c", &format!("{own_options}\n{overflow}\n"));
    lab.ok("gcc -fsanitize=address -o shared app.c && gcc -fsanitize=address -static-libasan -o static app.c
        gcc -fsanitize=address -o own own.c && gcc -fsanitize=address -static-libasan -o own-static own.c
        for kind in thread leak undefined; do gcc -fsanitize=$kind -o $kind app.c; done");
    // ThreadSanitizer fails by itself on kernels that place mappings more widely than it expects.
    let (alone, _) = as_alone(
        &lab,
        "echo \"${ASAN_OPTIONS-unset}\"; ./shared; ./static; ./leak; ./undefined; setarch -R ./thread
        export ASAN_OPTIONS=detect_leaks=0; ./shared; ./static; LD_PRELOAD=$(gcc -print-file-name=libasan.so) /bin/echo ok; ./own; echo $?; ./own-static",
    );
    assert_eq!(alone, format!("unset\n{}42\ncode 42\n", "ok\n".repeat(8)));
    for setting in ["env: {ASAN_OPTIONS: detect_leaks=0}", "setup: export ASAN_OPTIONS=detect_leaks=0"] {
        lab.write("job.yaml", &format!("command: ./shared\nlauncher: none\n{setting}\n"));
        assert_eq!(lab.ok("rm -rf run && rankscope run job.yaml -o run"), "ok\n");
    }
}

#[test]
fn a_leak_checker_finds_nothing_of_ours_in_a_forked_child() {
    let lab = Lab::local();
    let main = "int main(void) { int status; if (!fork()) return 0; wait(&status); return status != 0; }";
    lab.write("fork.c", &format!("#include <sys/wait.h>\n#include <unistd.h>\n{main}\n"));
    assert_eq!(lab.ok("gcc -fsanitize=leak -o fork fork.c && rankscope run -o run -- ./fork"), "");
}

/// Older start files, and all of those for Arm, call the hook as this program does.
#[test]
fn a_lazy_call_of_the_profiling_hook_survives_an_earlier_dlopen() {
    let lab = Lab::local();
    let main =
        "int main(void) { void (*volatile found)(void) = __gmon_start__; dlopen(\"libm.so.6\", RTLD_LAZY);
        if (found) __gmon_start__(); }";
    lab.write(
        "lazy.c",
        &format!("#include <dlfcn.h>\n__attribute__((weak)) void __gmon_start__(void);\n{main}\n"),
    );
    lab.ok("gcc -fPIC -fuse-ld=gold -Wl,-z,lazy -o lazy lazy.c && readelf -r lazy | grep 'JUMP_SLO.*__gmon_start__'");
    assert_eq!(as_alone(&lab, "./lazy").0, "code 0\n");
}

#[test]
fn a_program_whose_glibc_is_too_old_does_not_get_the_probe() {
    let lab = Lab::local();
    lab.write("old.c", "#include <stdlib.h>\nint main(void) { char *list = getenv(\"LD_PRELOAD\"); return list && *list; }\n");
    lab.ok("cp /lib64/ld-linux-x86-64.so.2 ld-2.17.so && ln -s ld-2.17.so ld.so && gcc -o old old.c -Wl,--dynamic-linker=$PWD/ld.so");
    let (alone, run) = as_alone(&lab, "./old");
    assert!(
        alone == "code 0\n" && run.warnings().contains("`./old` uses a glibc older"),
        "{}",
        run.warnings()
    );
    assert!(lab.profile("./old").warnings().contains("uses a glibc older"));
}

#[test]
fn sanitized_ranks_are_profiled() {
    let lab = Lab::local();
    lab.ok("mpicc -fsanitize=address -o imbalance \"$REPOSITORY/examples/imbalance.c\"");
    let run = lab.profile(&format!("mpirun -n 2 -x ASAN_OPTIONS=detect_leaks=0 {APP}"));
    assert_eq!(ranks_with_sends(&run), ["2"]);
}

/// Builds `narrow` and `musl`, which only exit with 5, and `static`, which exits with 0.
fn build_foreigners(lab: &Lab) {
    lab.write("start.c", "void _exit(int);\nvoid _start(void) { _exit(5); }\n");
    lab.ok(&format!(
        "set -e; cp $(find '{0}' -type f -name ld-linux.so.2 -o -name libc.so.6) .
        cp $(find '{0}' -path '*musl/libc.so') ld-musl-x86_64.so.1
        gcc -m32 -nostdlib -o narrow start.c libc.so.6 ld-linux.so.2 -Wl,--dynamic-linker=$PWD/ld-linux.so.2,-rpath,$PWD/32
        mkdir 32 && mv libc.so.6 32
        gcc -nostdlib -o musl start.c $PWD/ld-musl-x86_64.so.1 -Wl,--dynamic-linker=$PWD/ld-musl-x86_64.so.1
        echo 'int main(void) {{}}' | gcc -static -x c -o static -",
        tools().join("loaders").display()
    ));
}

#[test]
fn programs_with_another_loader_run_in_silence_and_are_named() {
    require!(Tool("loaders"));
    let lab = Lab::local();
    build_foreigners(&lab);
    let (alone, run) = as_alone(&lab, "./narrow; echo $?; ./musl; echo $?; ./static");
    assert_eq!(alone, "5\n5\ncode 0\n");
    for reason in ["`./narrow` is a 32-bit program", "`./musl` uses musl", "`./static` is linked statically"]
    {
        assert!(run.warnings().contains(reason), "{}", run.warnings());
    }
    for launcher in ["", "mpirun -n 2"] {
        let warnings = lab.profile(&format!("{launcher} ./static")).warnings();
        assert!(warnings.starts_with("no rank was captured: `./static` is linked statically"), "{warnings}");
    }
}

#[test]
fn tasks_with_another_loader_run_in_silence_and_are_named() {
    require!(Cluster, Tool("loaders"));
    let lab = Lab::on_cluster();
    build_foreigners(&lab);
    lab.ok("cp /bin/true setuid && chown 54321 setuid && chmod u+s setuid");
    for (program, code, reason) in
        [("narrow", 5, "32-bit"), ("musl", 5, "musl and not"), ("setuid", 0, "set-user-ID")]
    {
        let output = lab.sh(&format!("rankscope run -o {program}-run -- srun -o said ./{program}"));
        assert_eq!((output.status.code(), lab.read("said")), (Some(code), String::new()));
        let warnings = lab.run(&format!("{program}-run")).warnings();
        assert!(warnings.contains(reason) && !warnings.contains("cannot see"), "{warnings}");
    }
}
