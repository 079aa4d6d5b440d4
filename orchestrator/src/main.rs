//! The rankscope command.

fn main() -> std::process::ExitCode {
    rankscope_orchestrator::main()
}
