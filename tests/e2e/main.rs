//! Tests of the `rankscope` binary, against real MPI libraries and a real Slurm cluster.
//! `make test` installs what they need, and starts and stops the cluster.

mod cluster;
mod commands;
mod cupti;
mod endings;
mod export;
mod faults;
mod gpu_control;
mod gpu_findings;
mod gpu_script;
mod harm;
mod hotspots;
mod import;
mod install;
mod kernel_families;
mod launches;
mod main_job;
mod manual;
mod merge_on_slurm;
mod mpi_calls;
mod nccl;
mod nvtx;
mod occupancy;
mod openacc;
mod portability;
mod root_cause;
mod stored_run;
mod support;
mod sweeps;
mod sweeps_on_slurm;
mod sweeps_stored;
mod torchrun;
mod viewer;
