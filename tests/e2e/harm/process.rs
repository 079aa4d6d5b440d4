//! What a process can tell about itself.

use super::as_alone;
use crate::support::Lab;

const PROGRAM: &str = r#"
#include <dlfcn.h>
#include <errno.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

int main(void) {
    printf("errno %d\n", errno);
    MPI_Init(NULL, NULL);
    dlopen("./missing.so", RTLD_NOW);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%s\n", dlerror() ?: "no message");
    MPI_Finalize();
    pthread_exit(NULL);
}
"#;

#[test]
fn errno_dlerror_and_an_end_by_pthread_exit_are_as_alone() {
    let lab = Lab::local();
    lab.write("own.c", PROGRAM);
    lab.write("errno.c", "#include <errno.h>\nint main(void) { return errno; }\n");
    lab.ok("mpicc -o own own.c && gcc -o errno errno.c && rankscope run -o run -- ./errno");
    let (alone, run) = as_alone(&lab, "timeout 60 mpirun -n 1 ./own");
    assert!(alone.contains("./missing.so: cannot open") && alone.ends_with("code 0\n"), "{alone}");
    assert_eq!(run.calls(0)["MPI_Barrier"], 1);
}

#[test]
fn a_program_that_has_used_up_its_memory_keeps_its_exit_code() {
    let lab = Lab::local();
    let main = "int main(void) { setrlimit(RLIMIT_AS, &(struct rlimit){1 << 27, 1 << 27}); while (malloc(24)) {} return 3; }";
    lab.write("greedy.c", &format!("#include <stdlib.h>\n#include <sys/resource.h>\n{main}\n"));
    assert_eq!(lab.sh("cc -o greedy greedy.c && rankscope run -o run -- ./greedy").status.code(), Some(3));
}
