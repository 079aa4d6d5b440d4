//! Functions' names as programmers write them.

use cpp_demangle::{DemangleOptions, ParseOptions};

/// The templates of PyTorch, CUTLASS and Kokkos nest more deeply than the demangler expects.
const RECURSION_LIMIT: u32 = 256;

/// A C++, Rust or Fortran symbol with its scopes and no parameters. The copies that a compiler makes of
/// a function, OpenMP regions included, get that function's name. Any other symbol is left as it is.
pub fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let plain = original(symbol);
    rust(symbol).or_else(|| cpp(plain)).or_else(|| fortran(plain)).unwrap_or_else(|| plain.into())
}

/// The same for a symbol that is known to be Fortran, and so may end in an underscore of the
/// compiler's. NVHPC writes `module_procedure_`, which only a list of modules can take apart.
pub(crate) fn demangle_fortran(symbol: &str, is_module: impl Fn(&str) -> bool) -> String {
    let name = demangle(symbol);
    let Some(bare) = name.strip_suffix('_').filter(|it| !it.ends_with('_') && !it.contains("::")) else {
        return name;
    };
    let mut splits = bare.rmatch_indices('_').map(|(at, _)| (&bare[..at], &bare[at + 1..]));
    splits
        .find(|(module, _)| is_module(module))
        .map_or(bare.into(), |(module, name)| format!("{module}::{name}"))
}

/// Without `.constprop.0`, `.cold`, `._omp_fn.1` and the like.
fn original(symbol: &str) -> &str {
    // gfortran joins a submodule to its module with a dot.
    let from = symbol.find("_MOD_").unwrap_or(0);
    symbol[from..].find('.').filter(|&at| at > 0).map_or(symbol, |at| &symbol[..from + at])
}

fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    // The older scheme is C++'s, but for a final hash.
    let (with_hash, without) = (name.to_string(), format!("{name:#}"));
    (symbol.starts_with("_R") || with_hash != without).then_some(without)
}

pub(crate) fn cpp(symbol: &str) -> Option<String> {
    // Without the check, a C function named `f` would be read as the type `float`.
    symbol.strip_prefix("_Z")?;
    let parsed = cpp_demangle::Symbol::new_with_options(
        symbol,
        &ParseOptions::default().recursion_limit(RECURSION_LIMIT),
    );
    let options = DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    parsed.ok()?.demangle_with_options(&options.recursion_limit(RECURSION_LIMIT)).ok()
}

fn fortran(symbol: &str) -> Option<String> {
    let gfortran = || {
        let (module, name) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
        Some(format!("{}::{name}", module.replace('.', "::")))
    };
    let intel = || {
        let name = symbol.strip_suffix('_')?.replacen("_mp_", "::", 1).replacen("_IP_", "::", 1);
        name.contains("::").then_some(name)
    };
    let cray = || symbol.strip_suffix('_')?.split_once('$').map(|(name, module)| format!("{module}::{name}"));
    // Flang puts a capital before each scope: a module, a submodule, a host and the procedure.
    let flang = || {
        let scopes = symbol.strip_prefix("_Q")?.strip_prefix(['M', 'F', 'P'])?.split(['S', 'F', 'P']);
        Some(scopes.filter(|scope| !scope.is_empty()).collect::<Vec<_>>().join("::"))
    };
    gfortran().or_else(intel).or_else(cray).or_else(flang)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_spelling_gives_the_name_in_the_source() {
        for (symbol, name) in [
            ("__solver_MOD_relax", "solver::relax"),
            ("__solver_MOD_relax._omp_fn.0", "solver::relax"),
            ("__solver.fast_MOD_relax.constprop.0", "solver::fast::relax"),
            ("solver_mp_relax_", "solver::relax"),
            ("solver_mp_relax_IP_sweep_", "solver::relax::sweep"),
            ("relax$solver_", "solver::relax"),
            ("_QMsolverPrelax", "solver::relax"),
            ("_QMsolverFrelaxPsweep", "solver::relax::sweep"),
            ("_ZN9LAMMPS_NS9PairLJCut7computeEii", "LAMMPS_NS::PairLJCut::compute"),
            ("_ZN9LAMMPS_NS9PairLJCut7computeEii.cold", "LAMMPS_NS::PairLJCut::compute"),
            ("_ZN6solver4axpyIfEEvT_PKS1_PS1_i", "solver::axpy<float>"),
            ("_ZN6solver5relax17h05af221e174051e9E", "solver::relax"),
            ("_RNvCs1234_6solver5relax", "solver::relax"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("f", "f"),
            ("private_", "private_"),
            ("_ZN6solver4ax", "_ZN6solver4ax"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn nvhpcs_names_are_split_where_a_module_ends() {
        let name = |symbol| demangle_fortran(symbol, |module| module == "my_solver");
        assert_eq!(name("my_solver_relax_all_"), "my_solver::relax_all");
        assert_eq!([name("read_input_"), name("MAIN__")], ["read_input", "MAIN__"]);
    }
}
