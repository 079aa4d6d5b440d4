//! The node's totals: CPU time, network traffic and energy. None of them says whose they are.
//!
//! They have a thread of their own, since an InfiniBand card may take milliseconds over each counter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rankscope_spool::clock::now_ns;
use rankscope_spool::usage;
use rankscope_trace::cpu::CpuSet;
use rankscope_trace::{NodeReading, NodeTime};

use super::{TICK_NS, faults_and_cpu_ns, period_ns, text, value};

const LEAST_PERIOD_NS: u64 = 250_000_000;
/// A reading costs several times what a rank's does, so they thin out this much sooner.
const SPARSENESS: u64 = 4;
const INFINIBAND_ERRORS: [&str; 5] =
    ["symbol_error", "link_error_recovery", "link_downed", "port_rcv_errors", "port_xmit_discards"];
/// How long the agent waits for the last reading.
const PATIENCE: Duration = Duration::from_millis(500);

/// The handle that the agent's main loop holds.
pub struct NodeGauge {
    readings: Receiver<NodeReading<NodeTime>>,
    /// The thread ends when this is dropped.
    running: Sender<()>,
}

impl NodeGauge {
    pub fn start() -> std::io::Result<NodeGauge> {
        let ((taken, readings), (running, stopped)) = (mpsc::channel(), mpsc::channel());
        std::thread::Builder::new().name("gauge".into()).spawn(move || {
            let cpus = usage::status("self").and_then(|status| {
                Some(CpuSet::parse(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?))
            });
            let (mut meter, began_ns) = (Meter::new(Path::new("/"), cpus.unwrap_or_default()), now_ns());
            let mut is_running = true;
            while taken.send(meter.read(faults_and_cpu_ns("self").unwrap_or_default()[1])).is_ok()
                && is_running
            {
                let rest =
                    Duration::from_nanos(period_ns(SPARSENESS * (now_ns() - began_ns), LEAST_PERIOD_NS));
                is_running = stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout);
            }
        })?;
        Ok(NodeGauge { readings, running })
    }

    pub fn news(&self) -> impl Iterator<Item = NodeReading<NodeTime>> {
        self.readings.try_iter()
    }

    pub fn finish(self) -> impl Iterator<Item = NodeReading<NodeTime>> {
        drop(self.running);
        std::iter::from_fn(move || self.readings.recv_timeout(PATIENCE).ok())
    }
}

struct Meter {
    root: PathBuf,
    /// Those that the job may use.
    cpus: CpuSet,
    /// The folders with the counters of InfiniBand ports, and those of energy.
    ports: Vec<PathBuf>,
    zones: Vec<PathBuf>,
    /// By the name of each counter, what it last read and how far it has risen.
    counters: BTreeMap<PathBuf, (u64, u64)>,
    first_own_cpu_ns: Option<u64>,
}

impl Meter {
    fn new(root: &Path, cpus: CpuSet) -> Meter {
        let ports = entries(&root.join("sys/class/infiniband")).flat_map(|card| entries(&card.join("ports")));
        let ports = ports.map(|port| port.join("counters")).collect();
        let zones = entries(&root.join("sys/class/powercap")).filter(|zone| is_counted(zone)).collect();
        Meter { root: root.into(), cpus, ports, zones, counters: BTreeMap::new(), first_own_cpu_ns: None }
    }

    fn read(&mut self, own_cpu_ns: u64) -> NodeReading<NodeTime> {
        let own_cpu_ns = own_cpu_ns.saturating_sub(*self.first_own_cpu_ns.get_or_insert(own_cpu_ns));
        let [received_bytes, sent_bytes, network_errors] = self.interfaces();
        let ports = self.ports.clone();
        let mut infiniband = |names: &[&str]| {
            let files = ports.iter().flat_map(|port| names.iter().map(|name| port.join(name)));
            files.filter_map(|file| Some(self.rise(&file, value(&file)?, None))).reduce(|a, b| a + b)
        };
        // A port counts words of four bytes.
        let [infiniband_received_bytes, infiniband_sent_bytes] =
            ["port_rcv_data", "port_xmit_data"].map(|name| infiniband(&[name]).map(|words| 4 * words));
        NodeReading {
            infiniband_errors: infiniband(&INFINIBAND_ERRORS),
            time: NodeTime::from_ns(now_ns()),
            cpu_ns: self.busy_ticks().map(|ticks| (ticks * TICK_NS).saturating_sub(own_cpu_ns)),
            received_bytes,
            sent_bytes,
            network_errors,
            retransmissions: self.retransmissions(),
            infiniband_received_bytes,
            infiniband_sent_bytes,
            energy_mj: self.energy_uj().map(|uj| uj / 1000),
        }
    }

    /// How far a counter has risen since it was first read. One that falls has passed its `range`, or was reset.
    fn rise(&mut self, name: impl AsRef<Path>, now: u64, range: Option<u64>) -> u64 {
        let (last, risen) = self.counters.entry(name.as_ref().into()).or_insert((now, 0));
        *risen += now.checked_sub(*last).unwrap_or_else(|| now + range.unwrap_or(0).saturating_sub(*last));
        *last = now;
        *risen
    }

    fn busy_ticks(&mut self) -> Option<u64> {
        let stat = text(self.root.join("proc/stat"))?;
        let of_cpu = |line: &str| {
            let (cpu, rest) = line.strip_prefix("cpu")?.split_once(' ')?;
            self.cpus.0.binary_search(&cpu.parse().ok()?).ok()?;
            let &[user, nice, system, _, _, _, _, stolen, ..] = &numbers(rest)[..] else { return None };
            Some(user + nice + system + stolen)
        };
        let ticks = stat.lines().filter_map(of_cpu).reduce(|a, b| a + b)?;
        Some(self.rise("cpu", ticks, None))
    }

    /// Bytes received, bytes sent, and errors.
    fn interfaces(&mut self) -> [Option<u64>; 3] {
        let (table, mut sums) = (text(self.root.join("proc/net/dev")).unwrap_or_default(), [None; 3]);
        for (name, rest) in table.lines().filter_map(|line| line.trim_start().split_once(':')) {
            // A bond's members, and a bridge's, would count its traffic a second time.
            let is_member = self.root.join("sys/class/net").join(name).join("master").exists();
            let &[received, _, receive_errors, _, _, _, _, _, sent, _, send_errors, ..] = &numbers(rest)[..]
            else {
                continue;
            };
            if name != "lo" && !is_member {
                for (index, count) in [received, sent, receive_errors + send_errors].into_iter().enumerate() {
                    *sums[index].get_or_insert(0) += self.rise(format!("{name}:{index}"), count, None);
                }
            }
        }
        sums
    }

    /// A line of names, and then one of values.
    fn retransmissions(&mut self) -> Option<u64> {
        let table = text(self.root.join("proc/net/snmp"))?;
        let mut lines = table.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
        let (_, count) = lines.next()?.zip(lines.next()?).find(|&(name, _)| name == "RetransSegs")?;
        Some(self.rise("retransmissions", count.parse().ok()?, None))
    }

    /// Most kernels let only root read it.
    fn energy_uj(&mut self) -> Option<u64> {
        let zones = self.zones.clone();
        let of_zone = |zone: &PathBuf| {
            Some(self.rise(zone, value(zone.join("energy_uj"))?, value(zone.join("max_energy_range_uj"))))
        };
        zones.iter().filter_map(of_zone).reduce(|a, b| a + b)
    }
}

/// A package's zone covers its cores and not its memory.
fn is_counted(zone: &Path) -> bool {
    zone.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"intel-rapl:"))
        && text(zone.join("name")).is_some_and(|name| name.starts_with("package") || name.starts_with("dram"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files are as proc(5) and the kernel's `sysfs-class-infiniband` and `sysfs-class-powercap` describe them.
    #[test]
    fn counters_are_read_from_the_first_look_on_and_in_their_units() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, content: String| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content + "\n").unwrap();
        };
        let set = |n: u64, energy_uj: u64| {
            let cpu = |name: &str| format!("{name} {n} {n} {n} {} 0 0 0 {n} 0 0\n", 50 * n);
            write("proc/stat", cpu("cpu ") + &cpu("cpu0") + &cpu("cpu1"));
            let interface =
                |name: &str| format!("{name:>6}: {} 5 {n} 9 0 0 0 0 {} 5 {n} 9 0 0 0 0\n", 100 * n, 200 * n);
            write("proc/net/dev", ["lo", "bond0", "eth0"].map(interface).concat());
            write("sys/class/net/eth0/master", String::new());
            write("proc/net/snmp", format!("Tcp: MaxConn OutSegs RetransSegs\nTcp: -1 900 {}", 3 * n));
            for (name, count) in [("port_rcv_data", 10 * n), ("port_xmit_data", 20 * n), ("symbol_error", n)]
            {
                write(&format!("sys/class/infiniband/mlx5_0/ports/1/counters/{name}"), count.to_string());
            }
            for (zone, name) in
                [("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core"), ("intel-rapl:0:1", "dram")]
            {
                write(&format!("sys/class/powercap/{zone}/name"), name.into());
                write(&format!("sys/class/powercap/{zone}/energy_uj"), energy_uj.to_string());
                write(&format!("sys/class/powercap/{zone}/max_energy_range_uj"), "10000".into());
            }
        };
        set(7, 9000);
        let mut meter = Meter::new(root.path(), CpuSet::parse("1"));
        assert_eq!(meter.read(30_000_000).values(), [Some(0); 9]);
        set(8, 2000);
        assert_eq!(meter.read(40_000_000).values(), [30_000_000, 100, 200, 2, 3, 40, 80, 1, 6].map(Some));
        assert_eq!(Meter::new(&root.path().join("none"), CpuSet::parse("1")).read(0).values(), [None; 9]);
    }
}
