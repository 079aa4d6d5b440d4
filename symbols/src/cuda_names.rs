//! The names of kernels, copies and CUDA calls, as programmers write them.

/// A kernel with its namespaces and template arguments, but no parameters or return type.
pub fn kernel(symbol: &str) -> String {
    crate::names::cpp(symbol).unwrap_or_else(|| symbol.into())
}

/// A CUDA function without what the headers' macros and CUPTI add to its name.
pub fn call(name: &str) -> String {
    let is_suffix = |part: &&str| {
        matches!(*part, "ptsz" | "ptds") || part.strip_prefix('v').is_some_and(|it| it.parse::<u32>().is_ok())
    };
    name.trim_start_matches('_').split('_').filter(|part| !is_suffix(part)).collect::<Vec<_>>().join("_")
}

/// A copy, by its `CUpti_ActivityMemcpyKind`: between host, device, CUDA array and peer.
pub fn copy(direction: u8) -> &'static str {
    match direction {
        1 => "Memcpy HtoD",
        2 => "Memcpy DtoH",
        3 => "Memcpy HtoA",
        4 => "Memcpy AtoH",
        5 => "Memcpy AtoA",
        6 => "Memcpy AtoD",
        7 => "Memcpy DtoA",
        8 => "Memcpy DtoD",
        9 => "Memcpy HtoH",
        10 => "Memcpy PtoP",
        _ => "Memcpy",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_demangled_if_it_can_be() {
        assert_eq!(kernel("_ZN6solver4axpyIfEEvT_PKS1_PS1_i"), "solver::axpy<float>");
        assert_eq!(kernel("_Z4spinx"), "spin");
        assert_eq!(kernel("_Z4tileILj32ELb1EEvv"), "tile<32, true>");
        for plain in ["f", "nvjet_sm90_tst_64x48_64x15_2x4_h_bz_NNT", "_ZN6solver4ax"] {
            assert_eq!(kernel(plain), plain);
        }
    }

    #[test]
    fn a_name_nested_without_end_is_left_as_it_is() {
        let endless = format!("_Z1f{}i", "P".repeat(60_000));
        assert_eq!(kernel(&endless), endless);
    }

    #[test]
    fn a_call_loses_its_version_and_stream_suffixes() {
        for (recorded, written) in [
            ("cudaMemcpy_v3020", "cudaMemcpy"),
            ("__cudaLaunchKernel_ptsz_v13000", "cudaLaunchKernel"),
            ("cuMemcpyHtoD_v2_ptds", "cuMemcpyHtoD"),
            ("cuLaunchKernelEx", "cuLaunchKernelEx"),
        ] {
            assert_eq!(call(recorded), written);
        }
    }
}
