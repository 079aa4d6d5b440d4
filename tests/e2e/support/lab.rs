//! A folder of a test's own, and commands that run in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::turn::Turn;
use super::{Run, repository, tools};

/// Only a test that has gone wrong gets this far.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(clippy::enum_variant_names, reason = "that is its name")]
pub enum Mpi {
    /// The system's.
    OpenMpi,
    /// Needs the tool `mpich`.
    Mpich,
    /// The MPI 5 standard interface. Needs the tool `mpich5`.
    Standard,
}

/// Commands get `rankscope` and the chosen MPI on their path, and Slurm only on the cluster. The
/// folder is kept if the test fails.
pub struct Lab {
    folder: TempDir,
    /// The folder of the cluster that it is on.
    cluster: Option<PathBuf>,
    mpi: Mpi,
    _turn: Turn,
}

impl Lab {
    /// On this machine, with no Slurm.
    pub fn local() -> Lab {
        Lab::new(Turn::on_this_machine(), None)
    }

    /// The same, for a test that runs no job and so disturbs none. It takes a cluster's turn, whose queue is shorter.
    pub fn without_jobs() -> Lab {
        Lab::new(Turn::on_any_cluster().map_or_else(Turn::on_this_machine, |(turn, _)| turn), None)
    }

    /// In a folder that the cluster's nodes share.
    pub fn on_cluster() -> Lab {
        let (turn, cluster) = Turn::on_any_cluster().expect("the test requires a cluster");
        Lab::new(turn, Some(cluster))
    }

    fn new(turn: Turn, cluster: Option<PathBuf>) -> Lab {
        let parent = cluster.as_ref().map_or_else(std::env::temp_dir, |cluster| cluster.join("shared"));
        let folder = tempfile::Builder::new().prefix("lab-").tempdir_in(parent).unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        // The nodes have a /tmp of their own, and other users may not reach the checkout.
        let binary = folder.path().join("bin/rankscope");
        fs::create_dir(binary.parent().unwrap()).unwrap();
        let built = env!("CARGO_BIN_EXE_rankscope");
        fs::hard_link(built, &binary).or_else(|_| fs::copy(built, &binary).map(drop)).unwrap();
        Lab { folder, cluster, mpi: Mpi::OpenMpi, _turn: turn }
    }

    pub fn with(mut self, mpi: Mpi) -> Lab {
        self.mpi = mpi;
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file that may also be run.
    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Builds a C, C++ or Fortran file of the repository with MPI, as `./<its stem>`.
    pub fn compile(&self, source: &str) {
        let (stem, extension) = source.rsplit('/').next().unwrap().rsplit_once('.').unwrap();
        let compiler = match (extension, self.mpi) {
            ("c", Mpi::Standard) => {
                "mpicc -mpi-abi -pthread -Wl,-rpath,\"$(dirname \"$(command -v mpicc)\")/../lib\""
            }
            ("c", _) => "mpicc -pthread",
            ("cpp", _) => "mpicxx",
            _ => "mpifort",
        };
        self.ok(&format!("{compiler} -O1 -g -o {stem} \"$REPOSITORY/{source}\""));
    }

    /// A bash command line. `$REPOSITORY` is the checkout, and `$PMI` what `srun --mpi` needs.
    pub fn command(&self, line: &str) -> Command {
        let mpich = match self.mpi {
            Mpi::OpenMpi => None,
            Mpi::Mpich => Some(tools().join("mpich")),
            Mpi::Standard => Some(tools().join("mpich5")),
        };
        let inherited = std::env::var_os("PATH").unwrap();
        let path = [self.path("bin")]
            .into_iter()
            .chain(mpich.as_ref().map(|it| it.join("bin")))
            .chain(std::env::split_paths(&inherited));
        // An empty file makes Slurm's commands fail at once, as on a laptop.
        let conf = self.cluster.as_ref().map_or("/dev/null".into(), |cluster| cluster.join("slurm.conf"));
        let mut bash = Command::new("bash");
        bash.args(["-c", line]).current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        bash.env("PATH", std::env::join_paths(path).unwrap())
            .env("HOME", self.folder.path())
            .env("SLURM_CONF", conf);
        bash.envs(self.cluster.as_ref().map(|cluster| ("CLUSTER_DIR", cluster)));
        bash.envs(
            ["CHROMIUM", "FIREFOX", "PATIENCE_MS"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        bash.env("REPOSITORY", repository()).env("PMI", if mpich.is_some() { "pmi2" } else { "pmix" });
        bash.envs([("MPICH_CC", "gcc"), ("MPICH_CXX", "g++"), ("MPICH_FC", "gfortran")]);
        // Over the test cluster's TCP, MPICH's default transport, UCX, now and then hangs by itself.
        // With libfabric it would choose the deprecated `sockets` provider, where MPI_Init can hang.
        bash.envs([("MPIR_CVAR_CH4_NETMOD", "ofi"), ("FI_PROVIDER", "tcp")]);
        // Ranks outnumber cores, so they must not spin or be pinned.
        bash.envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
            ("OMPI_MCA_mpi_yield_when_idle", "1"),
            ("OMPI_MCA_hwloc_base_binding_policy", "none"),
            ("OMPI_MCA_pml", "ob1"),
            ("OMPI_MCA_btl", "self,vader,tcp"),
        ]);
        bash
    }

    /// Starts a command line in a process group of its own, as a terminal would.
    pub fn start(&self, line: &str) -> Started {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut command = self.command(line);
        command.process_group(0).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Started { child: command.spawn().unwrap(), line: line.into(), stdout, stderr }
    }

    /// Runs a command line to its end, whatever that is.
    pub fn sh(&self, line: &str) -> Output {
        self.start(line).wait()
    }

    /// Runs a command line that must succeed, and returns its stdout.
    pub fn ok(&self, line: &str) -> String {
        let output = self.sh(line);
        assert!(output.status.success(), "`{line}` failed with {}", output.status);
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a script of `tests/e2e/browser` that must succeed, and returns its stdout. Needs the tool `browser`.
    pub fn browse(&self, script: &str, arguments: &[&str]) -> String {
        self.browse_in("chromium", script, arguments)
    }

    /// The same in `chromium` or `firefox`.
    pub fn browse_in(&self, browser: &str, script: &str, arguments: &[&str]) -> String {
        let quoted = arguments.iter().map(|it| format!(" '{}'", it.replace('\'', r"'\''")));
        self.ok(&format!(
            "BROWSER={browser} node \"$REPOSITORY/tests/e2e/browser/{script}\"{}",
            quoted.collect::<String>()
        ))
    }

    /// Runs a command line on a node of the cluster, outside Slurm.
    pub fn on_node(&self, node: &str, line: &str) -> String {
        self.write(
            "on-node.sh",
            &format!("#!/bin/bash\ncd '{}' || exit\n{line}\n", self.folder.path().display()),
        );
        self.ok(&format!("\"$REPOSITORY/slurm/cluster.sh\" enter {node} \"$PWD/on-node.sh\""))
    }

    /// Whether the folder of a run's spools is in a node's memory.
    pub fn has_spools(&self, run: &str, node: &str) -> bool {
        let manifest: serde_json::Value =
            serde_json::from_str(&self.read(&format!("{run}/run.json"))).unwrap();
        self.on_node(node, "ls /dev/shm").contains(manifest["id"].as_str().unwrap())
    }

    /// Waits until a file has some content, and returns that.
    pub fn await_file(&self, name: &str) -> String {
        eventually(name, || Some(self.read(name).trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// Waits until no job of this lab is left in the queue.
    pub fn await_jobs(&self) {
        let queue = || String::from_utf8(self.command("squeue -h -o %Z").output().unwrap().stdout).unwrap();
        eventually("an empty queue", || {
            (!queue().contains(self.folder.path().to_str().unwrap())).then_some(())
        });
    }

    /// Profiles a command that must succeed, into a new run directory.
    pub fn profile(&self, command: &str) -> Run<'_> {
        let name = (0..).map(|number| format!("run{number}")).find(|name| !self.path(name).exists()).unwrap();
        self.ok(&format!("rankscope run -o {name} -- {command}"));
        self.run(&name)
    }

    /// A run directory in this folder.
    pub fn run(&self, name: &str) -> Run<'_> {
        Run::open(self, name)
    }

    /// Each node's name, and how many nanoseconds its clock is ahead of this machine's.
    pub fn clock_offsets(&self) -> Vec<(String, i64)> {
        let offset = |line: &str| {
            line.split_once(' ')
                .map(|(name, seconds)| (name.into(), seconds.parse::<i64>().unwrap() * 1_000_000_000))
        };
        let cluster = self.cluster.as_ref().expect("the lab is on a cluster");
        fs::read_to_string(cluster.join("offsets")).unwrap().lines().filter_map(offset).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.cluster.is_some() {
            // A job that a failed test left behind would hold the nodes.
            let own = "squeue -h -o '%F %Z' | awk -v dir=\"$PWD\" 'index($2, dir) == 1 { print $1 }'";
            let _ = self.command(&format!("{own} | xargs -r scancel")).output();
        }
        if std::thread::panicking() {
            eprintln!("the test's files are in {}", self.folder.path().display());
            self.folder.disable_cleanup(true);
        }
    }
}

/// A command that is running. It is killed, with its group, if it is dropped.
pub struct Started {
    child: Child,
    line: String,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Started {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: a plain system call, on our own child.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    /// As Ctrl-C does.
    pub fn signal_group(&self, signal: i32) {
        // SAFETY: a plain system call, on our own child's group.
        unsafe { libc::killpg(self.child.id() as i32, signal) };
    }

    pub fn wait(mut self) -> Output {
        let status = eventually(&self.line.clone(), || self.child.try_wait().unwrap());
        Output { status, stdout: fs::read(&self.stdout).unwrap(), stderr: fs::read(&self.stderr).unwrap() }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal_group(libc::SIGKILL);
            let _ = self.child.wait();
        }
        // Shown only if the test fails.
        eprintln!("$ {}\n{:.3000}{:.6000}", self.line, self.stdout(), self.stderr());
    }
}

/// Waits for something that must come about.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for: {what}");
        std::thread::sleep(
            (began.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}
