//! The `profile` section: what to measure, and within which limits.

use rankscope_spool::capture::Capture;
use rankscope_spool::settings::DEFAULT_BUFFER_BYTES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::capture::CaptureOptions;
use super::scalars::{Detail, GpuDetail, RingSize, Seconds, Size, Switch, Text};

/// Makes the key, its option, its entry in the schema and its field in a run's manifest from one definition:
/// `key: what is typed => field: what is stored = default, its option;`.
macro_rules! profile {
    ($($(#[doc = $doc:literal])* $key:ident: $typed:ident => $field:ident: $stored:ty = $default:expr, $clap:ident $option:tt;)*) => {
        /// What to measure, and within which limits.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Profile {
            $($(#[doc = $doc])* pub $field: $stored,)*
        }

        impl Default for Profile {
            fn default() -> Self {
                Profile { $($field: $default,)* }
            }
        }

        /// What a job file or a command line says of the profile.
        #[derive(clap::Args, Default, Deserialize, JsonSchema)]
        #[command(next_help_heading = "Profile")]
        #[schemars(rename = "Profile", deny_unknown_fields)]
        pub struct ProfileOptions {
            $($(#[doc = $doc])* #[$clap $option] pub(super) $key: Option<$typed>,)*
        }

        impl ProfileOptions {
            /// `profile` with whatever was given in its place.
            pub fn apply(&self, profile: &Profile) -> Profile {
                let Profile { $($field,)* } = profile.clone();
                Profile { $($field: self.$key.clone().map_or($field, |given| given.value().into()),)* }
            }
        }
    };
}

profile! {
    /// Record MPI calls. On by default.
    mpi: Switch => mpi: bool = true, arg(skip);
    /// Record GPU work: true, false, or light for only what names a late rank [default: true]
    gpu: Detail => gpu: GpuDetail = GpuDetail::All(true), arg(long, value_name = "DETAIL");
    /// Record NCCL calls. On by default.
    nccl: Switch => nccl: bool = true, arg(skip);
    /// Record PyTorch's calls to gloo. On by default.
    gloo: Switch => gloo: bool = true, arg(skip);
    /// Record NVTX ranges. On by default.
    nvtx: Switch => nvtx: bool = true, arg(skip);
    /// Record OpenACC regions. On by default.
    openacc: Switch => openacc: bool = true, arg(skip);
    /// Sample the CPU. On by default.
    cpu: Switch => cpu: bool = true, arg(skip);
    /// The size of a thread's ring [default: 8M]
    buffer: RingSize => buffer_bytes: u64 = DEFAULT_BUFFER_BYTES, arg(long, value_name = "SIZE");
    /// Start an agent on each node. On by default.
    agent: Switch => agent: bool = true,
        arg(long = "no-agent", num_args = 0, default_missing_value = "false", help = "Start no agents; each rank saves its own data");
    /// Judge the job while it runs, on its nodes. On by default.
    live: Switch => live: bool = true,
        arg(long = "no-live", num_args = 0, default_missing_value = "false", help = "Do not judge the job while it runs");
    /// A command for bash, which runs on the job's first node for each new finding
    on_finding: Text => on_finding: Option<String> = None, arg(long, value_name = "COMMAND");
    /// About the most that the run may write, as in 2G [default: 1G a rank]
    size_budget: Size => size_budget_bytes: Option<u64> = None, arg(long, value_name = "SIZE");
    /// Warn when a rank has waited in MPI, NCCL or gloo, or a kernel has run, for this long, as in 90s or 10m
    hang_timeout: Seconds => hang_timeout_s: Option<f64> = None, arg(long, value_name = "TIME");
    /// Also cancel the job then
    cancel_on_hang: Switch => cancel_on_hang: bool = false, arg(long, num_args = 0, default_missing_value = "true");
    /// Record GPU work in a part of the run only.
    capture: CaptureOptions => capture: Option<Capture> = None, command(flatten);
}

impl Profile {
    /// Whether any GPU work is recorded.
    pub fn records_gpus(&self) -> bool {
        self.gpu != GpuDetail::All(false)
    }
}
