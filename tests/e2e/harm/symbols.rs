//! A program sees our symbols only where it would see a real library's.

use super::as_alone;
use crate::support::Need::Tool;
use crate::support::{Lab, Mpi, require, tools};

const ASKER: &str = "\"$REPOSITORY/tests/programs/weak_symbols.c\"";

/// `asker` is linked to `libearly.so`, and loads the libraries that its arguments name.
fn build_asker(lab: &Lab, compiler: &str, options: &str) {
    lab.write("needy.c", "int MPI_Barrier(int);\nint wait_for_all(void) { return MPI_Barrier(0); }\n");
    lab.write("stub.c", "int MPI_Init(int *a, char ***b) { return 7; }\n");
    lab.ok(&format!(
        "for name in early late; do {compiler} -shared -fPIC -Wl,-z,now -DWHO=\\\"$name\\\" -o lib$name.so {ASKER}; done
        {compiler} -shared -fPIC -o libneedy.so needy.c
        {compiler} -shared -fPIC -Wl,--hash-style=sysv -o libstub.so stub.c
        {compiler} {options} -o asker {ASKER} -Wl,--no-as-needed ./libearly.so -ldl"
    ));
}

#[test]
fn a_symbol_that_no_library_has_is_not_there() {
    let lab = Lab::local();
    build_asker(&lab, "gcc", "");
    // This one asks nothing before it loads a library.
    lab.write(
        "quiet.c",
        "#include <dlfcn.h>\nint main(int count, char **words) { return !dlopen(words[1], RTLD_NOW); }\n",
    );
    lab.ok("gcc -o asker-quiet quiet.c");
    let (alone, _) = as_alone(&lab, "./asker ./liblate.so ./libneedy.so");
    for line in ["early has:\n", "main has:\n", "late has:\n", "undefined symbol: MPI_Barrier", "code 0"] {
        assert!(alone.contains(line), "{alone}");
    }
    let (alone, _) = as_alone(&lab, "./asker ./libstub.so ./liblate.so");
    assert!(alone.contains("main has:\n") && alone.contains("late has: MPI_Init MPI_Init=7\n"), "{alone}");
    let (alone, _) = as_alone(&lab, "./asker-quiet ./liblate.so");
    assert!(alone.contains("late has:\n"), "{alone}");
    let (alone, _) = as_alone(&lab, "LD_PRELOAD=./libstub.so ./asker");
    assert!(alone.contains("early has: MPI_Init MPI_Init=7\n"), "{alone}");
}

#[test]
fn every_stand_in_is_hidden_from_dlsym_and_a_real_library_shows_only_its_own() {
    let lab = Lab::local();
    let list =
        "nm -D --defined-only \"$SLURM_RANKSCOPE_PROBE\" | cut -d\" \" -f3 | grep -v ^InitializeInjection";
    let names = lab.ok(&format!("rankscope run -o list -- sh -c '{list}'"));
    assert!(names.lines().count() > 500 && names.contains("cuptiSubscribe") && names.contains("ncclSend"));
    lab.write("names", &names);
    let ask = "print(*(name for name in open('names').read().split() if hasattr(ctypes.CDLL(None), name)))";
    let load = "ctypes.CDLL('libmpi.so', ctypes.RTLD_GLOBAL)";
    let (alone, _) = as_alone(&lab, &format!("python3 -c \"import ctypes; {ask}; {load}; {ask}\""));
    let has_send = alone.lines().map(|line| line.contains("MPI_Send "));
    assert_eq!(has_send.collect::<Vec<_>>(), [false, true, false]);

    lab.ok("echo 'int MPI_Init(void) { return 0; }' | gcc -shared -fPIC -x c -o stub.so -");
    let visit = "_ctypes.dlclose(ctypes.CDLL('./stub.so', ctypes.RTLD_GLOBAL)._handle)";
    let (alone, _) = as_alone(&lab, &format!("python3 -c \"import ctypes, _ctypes; {visit}; {ask}\""));
    assert!(!alone.contains("MPI_") && alone.ends_with("code 0\n"), "{alone}");
}

#[test]
fn weak_references_stay_null_in_a_program_with_gprof() {
    let lab = Lab::local();
    build_asker(&lab, "gcc", "-pg");
    let output = lab.ok("rankscope run -o run -- ./asker");
    assert!(output.contains("main has:\n"), "{output}");
}

#[test]
fn symbols_are_hidden_on_glibc_2_28() {
    require!(Tool("glibc"));
    let lab = Lab::local();
    let root = lab.ok(&format!("echo -n '{}'/glibc/*-conda-linux-gnu/sysroot", tools().display()));
    let compiler = format!("gcc --sysroot={root} -B{root}/usr/lib64 -L{root}/lib64");
    let loader =
        format!("-Wl,--dynamic-linker={root}/lib64/ld-2.28.so,--disable-new-dtags,-rpath,{root}/lib64");
    build_asker(&lab, &compiler, &loader);
    let (alone, _) = as_alone(&lab, "./asker ./libneedy.so ./libstub.so ./liblate.so");
    assert!(alone.contains("early has:\n") && alone.contains("late has: MPI_Init"), "{alone}");
}

const BY_HANDLE: &str = r#"
import ctypes, sys

mpi = ctypes.CDLL(sys.argv[1], int(sys.argv[2]))
is_open_mpi = hasattr(mpi, "ompi_mpi_comm_world")
world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")) if is_open_mpi else 0x44000000
mpi.MPI_Init(None, None)
for _ in range(20):
    mpi.MPI_Barrier(world)
mpi.MPI_Finalize()
"#;

#[test]
fn mpi_that_is_called_through_a_handle_is_profiled() {
    require!(Tool("mpich"));
    let mpich = tools().join("mpich/lib/libmpi.so.12");
    for (mpi, options, library) in [
        (Mpi::OpenMpi, "", "libmpi.so 256".into()),
        // Such calls go round the tool, as they do without us.
        (Mpi::OpenMpi, "-x LD_PRELOAD=./tool.so", "libmpi.so 256".into()),
        (Mpi::Mpich, "", format!("{} 0", mpich.display())),
    ] {
        let lab = Lab::local().with(mpi);
        lab.write("by_handle.py", BY_HANDLE);
        lab.ok("mpicc -shared -fPIC -o tool.so \"$REPOSITORY/tests/programs/pmpi_tool.c\"");
        assert_eq!(
            lab.ok(&format!("rankscope run -o run -- mpirun -n 2 {options} python3 by_handle.py {library}")),
            ""
        );
        let run = lab.run("run");
        run.assert_whole(2);
        let calls = run.rows("SELECT name, count(*) FROM events WHERE kind = 'mpi' GROUP BY name");
        assert_eq!(calls, ["MPI_Barrier 40", "MPI_Finalize 2", "MPI_Init 2"]);
    }
}

#[test]
fn dlsym_and_dlopen_know_who_called_them() {
    let lab = Lab::local();
    let body = "int (*next)(void) = dlsym(RTLD_NEXT, \"depth\"); return next ? 1 + next() : 1;";
    lab.write("layer.c", &format!("#define _GNU_SOURCE\n#include <dlfcn.h>\nint depth(void) {{ {body} }}\n"));
    lab.write("main.c", "int depth(void);\nint main(void) { return depth(); }\n");
    lab.ok("gcc -shared -fPIC -o a.so layer.c && cp a.so b.so && gcc -o layers main.c ./a.so");
    assert_eq!(as_alone(&lab, "LD_PRELOAD=./b.so ./layers").0, "code 2\n");

    lab.write("opener.c", "#include <dlfcn.h>\nint main(void) { return !dlopen(\"c.so\", RTLD_NOW); }\n");
    lab.ok(
        "mkdir own && cp a.so own/c.so && gcc -o opener opener.c -Wl,--enable-new-dtags,-rpath,'$ORIGIN/own'",
    );
    assert_eq!(as_alone(&lab, "./opener").0, "code 0\n");
}
