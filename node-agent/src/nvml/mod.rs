//! Reads the node's GPUs through NVML, which is loaded only if the node has it.
//!
//! NVML's calls can block for seconds, or for ever on a GPU that has failed. So they are all made on
//! a thread of their own, which the agent never has to wait for.

mod allocation;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use rankscope_spool::clock;
use rankscope_trace::{Gpu, GpuReading, NodeGpu, NodeTime, Throttle};

use self::allocation::Allocation;

/// Readings start this close together, and thin out as the run goes on: one a second from the
/// tenth minute. The driver itself averages over about as long.
const FIRST_PERIOD: Duration = Duration::from_millis(100);
const LAST_PERIOD: Duration = Duration::from_secs(1);
/// How long the end of the job waits for a last reading, which closes the account of energy.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

/// What the thread has learnt.
pub enum News {
    /// Comes once, before any reading.
    Gpus(Vec<NodeGpu>),
    /// With the GPU's index.
    Reading(u32, GpuReading<NodeTime>),
    Warning(String),
}

/// The agent's end of the thread.
pub struct Monitor {
    news: Receiver<News>,
    stop: Sender<()>,
}

impl Monitor {
    pub fn start() -> Monitor {
        let ((out, news), (stop, stopped)) = (mpsc::sync_channel(1 << 12), mpsc::channel());
        // A thread that cannot start drops its ends of the channels, as on a node with no NVML.
        let _ = thread::Builder::new().name("nvml".into()).spawn(move || {
            if let Err(error) = watch(&out, &stopped) {
                let _ = out.send(News::Warning(format!("there are no GPU readings: NVML says that {error}")));
            }
        });
        Monitor { news, stop }
    }

    /// What has come since the last call. Never waits.
    pub fn news(&self) -> impl Iterator<Item = News> + '_ {
        self.news.try_iter()
    }

    /// The rest, with a last reading of each GPU.
    pub fn finish(self) -> Vec<News> {
        drop(self.stop);
        let (deadline, mut rest) = (Instant::now() + LAST_PATIENCE, Vec::new());
        loop {
            match self.news.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(news) => rest.push(news),
                Err(RecvTimeoutError::Disconnected) => return rest,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        let text = "NVML stopped answering, so the GPU readings end early. Check the node with nvidia-smi";
        rest.push(News::Warning(text.into()));
        rest
    }
}

fn watch(out: &SyncSender<News>, stopped: &Receiver<()>) -> Result<(), NvmlError> {
    let nvml = match Nvml::init() {
        // Clusters often install the library on the nodes that have no GPU too.
        Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded) => {
            return Ok(());
        }
        other => other?,
    };
    let (mut devices, mut gpus) = (Vec::new(), Vec::new());
    for index in 0..nvml.device_count()? {
        match nvml.device_by_index(index).and_then(|device| Ok((describe(index, &device)?, device))) {
            Ok((gpu, device)) => {
                gpus.push(gpu);
                devices.push((index, device));
            }
            // It is another job's.
            Err(NvmlError::NoPermission) => {}
            Err(error) => drop(out.send(News::Warning(format!("GPU {index} has no readings: {error}")))),
        }
    }
    let allocation = Allocation::from_env(&gpus);
    let allocated = |(gpu, (_, device)): (Gpu, &(u32, Device))| {
        let is_unclaimed = || {
            !device.mig_mode().is_ok_and(|mode| mode.current != 0)
                && device.running_compute_processes_count().is_ok_and(|count| count == 0)
        };
        NodeGpu { is_allocated: allocation.includes(&gpu, is_unclaimed), gpu }
    };
    let _ = out.send(News::Gpus(gpus.into_iter().zip(&devices).map(allocated).collect()));

    let (began, mut is_last) = (Instant::now(), false);
    while !devices.is_empty() {
        devices.retain(|(index, device)| {
            let reading = read(device);
            let is_there = reading.is_some();
            let lost = || News::Warning(format!("GPU {index} fell off the bus while the job ran"));
            out.send(reading.map_or_else(lost, |it| News::Reading(*index, it))).is_ok() && is_there
        });
        if is_last {
            break;
        }
        let period = (began.elapsed() / 600).clamp(FIRST_PERIOD, LAST_PERIOD);
        is_last = stopped.recv_timeout(period) != Err(RecvTimeoutError::Timeout);
    }
    Ok(())
}

fn describe(index: u32, device: &Device) -> Result<Gpu, NvmlError> {
    let limits = [
        ("memory_bytes", device.memory_info().map(|memory| memory.total)),
        ("max_clock_mhz", device.max_clock_info(Clock::SM).map(u64::from)),
        ("power_limit_mw", device.enforced_power_limit().map(u64::from)),
    ];
    Ok(Gpu {
        device: index,
        uuid: device.uuid()?,
        name: device.name().unwrap_or_default(),
        driver: device.nvml().sys_driver_version().ok(),
        properties: limits.into_iter().filter_map(|(name, value)| Some((name.into(), value.ok()?))).collect(),
        ..Gpu::default()
    })
}

/// `None` once the GPU can no longer be reached.
fn read(device: &Device) -> Option<GpuReading<NodeTime>> {
    let time = NodeTime::from_ns(clock::now_ns());
    let utilisation = match device.utilization_rates() {
        Err(NvmlError::GpuLost) => return None,
        other => other.ok(),
    };
    let given = |value: Result<u32, NvmlError>| value.ok().map(u64::from);
    Some(GpuReading {
        time,
        utilisation_percent: utilisation.as_ref().map(|it| it.gpu.into()),
        memory_utilisation_percent: utilisation.map(|it| it.memory.into()),
        memory_used_bytes: device.memory_info().ok().map(|memory| memory.used),
        clock_mhz: given(device.clock_info(Clock::SM)),
        memory_clock_mhz: given(device.clock_info(Clock::Memory)),
        power_mw: given(device.power_usage()),
        energy_mj: device.total_energy_consumption().ok(),
        temperature_c: given(device.temperature(TemperatureSensor::Gpu)),
        throttle: throttle(device),
    })
}

/// The wrapper's own call drops the bits that it does not know, which would show a GPU that is held
/// back for a newer reason as running free.
fn throttle(device: &Device) -> Option<Throttle> {
    let library = device.nvml().lib();
    let function = library.nvmlDeviceGetCurrentClocksThrottleReasons.as_ref();
    let function = library.nvmlDeviceGetCurrentClocksEventReasons.as_ref().or(function).ok()?;
    let mut bits = 0;
    // SAFETY: the handle is this library's, and `bits` is a valid place to write.
    (unsafe { function(device.handle(), &mut bits) } == 0).then_some(Throttle(bits))
}
