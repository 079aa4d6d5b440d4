//! Tests of the `rankscope` binary, against real MPI libraries and a real Slurm cluster.
//! `make test` installs what they need, and starts and stops the cluster.

mod cupti;
mod main_job;
mod support;
