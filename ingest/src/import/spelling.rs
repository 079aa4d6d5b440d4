//! Other tools' names, as a run of our own would have them.

use rankscope_symbols::cuda_names;
pub use rankscope_symbols::cuda_names::{call, copy};

/// A kernel with its namespaces and template arguments, but no parameters or return type.
pub fn kernel(name: &str) -> String {
    if name.starts_with("_Z") {
        return cuda_names::kernel(name);
    }
    let name = name.trim_end_matches(".kd").trim_end_matches(" [clone .kd]");
    let name = name.strip_prefix("void ").unwrap_or(name);
    let mut depth = 0;
    let opens_parameters = |letter: char| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth == 0
    };
    let parameters = name.ends_with(')').then(|| name.rfind(opens_parameters)).flatten();
    name[..parameters.filter(|&at| at > 0).unwrap_or(name.len())].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_loses_its_return_type_and_parameters_only() {
        for (theirs, ours) in [
            (
                "void (anonymous namespace)::f<(T)2>(g(int)::{lambda()#1}, int)",
                "(anonymous namespace)::f<(T)2>",
            ),
            ("ncclKernel_SendRecv(ncclDevComm*, unsigned long) [clone .kd]", "ncclKernel_SendRecv"),
            ("volta_sgemm_128x64_nn", "volta_sgemm_128x64_nn"),
            ("(unnamed)", "(unnamed)"),
            ("cut_off(int))", "cut_off(int))"),
        ] {
            assert_eq!(kernel(theirs), ours);
        }
    }
}
