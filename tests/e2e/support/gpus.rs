//! The scripted GPU of `tests/stand_ins/gpu_script`, which needs the tool `nvidia`.

use super::Lab;

/// For a compiler's command line: NVIDIA's headers and `gpu.h`.
const HEADERS: &str =
    r#"-isystem "$REPOSITORY/target/tools/nvidia/include" -I"$REPOSITORY/tests/stand_ins/gpu_script""#;

impl Lab {
    /// Puts `gpu-script` on the path. It and the stand-in libraries lie in `bin/`.
    pub fn with_gpus(self) -> Lab {
        let built = format!("{}/gpu-script", env!("CARGO_TARGET_TMPDIR"));
        let built = shlex::try_quote(&built).unwrap();
        self.ok(&format!(
            r#"flock {built}.lock make -s -C "$REPOSITORY/tests/stand_ins/gpu_script" OUT={built} && cp {built}/* bin"#
        ));
        self
    }

    /// Builds a C file of the repository with MPI, NVTX and the stand-ins, as `./<its stem>`.
    pub fn compile_for_gpus(&self, source: &str) {
        self.ok(&format!(
            r#"mpicc -O1 -g -pthread {HEADERS} -o "$(basename {source} .c)" "$REPOSITORY/{source}" \
                bin/libnccl.so.2 bin/libcupti.so.13 -Wl,-rpath,"$PWD/bin" -ldl"#
        ));
    }
}
