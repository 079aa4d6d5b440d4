//! Which of a node's GPUs are the job's. NVML ignores `CUDA_VISIBLE_DEVICES`, so where no cgroup hides
//! them it shows other jobs' GPUs too.

use rankscope_trace::Gpu;

pub enum Allocation {
    /// Indices, and UUIDs that may be cut short.
    Listed(Vec<String>),
    /// Nobody hands out the GPUs here, so the job may take any that is free.
    Open,
}

impl Allocation {
    pub fn from_env(gpus: &[Gpu]) -> Allocation {
        Allocation::described_by(gpus, |name| std::env::var(name).ok())
    }

    fn described_by(gpus: &[Gpu], variable: impl Fn(&str) -> Option<String>) -> Allocation {
        let is_under_slurm = variable("SLURM_JOB_ID").is_some();
        let Some(list) = variable("CUDA_VISIBLE_DEVICES") else {
            return if is_under_slurm { Allocation::Listed(Vec::new()) } else { Allocation::Open };
        };
        // CUDA numbers unlike GPUs fastest first, and NVML by their place on the bus, as Slurm does.
        let indices_agree = is_under_slurm
            || variable("CUDA_DEVICE_ORDER").as_deref() == Some("PCI_BUS_ID")
            || gpus.iter().all(|gpu| gpu.name == gpus[0].name);
        let entries = list.split(',').map(str::trim).take_while(|entry| !entry.starts_with('-'));
        let usable = entries.filter(|entry| indices_agree || entry.starts_with("GPU-"));
        Allocation::Listed(usable.map(String::from).collect())
    }

    /// `is_unclaimed` says that the GPU is whole and that no process has it open.
    pub fn includes(&self, gpu: &Gpu, is_unclaimed: impl FnOnce() -> bool) -> bool {
        match self {
            Allocation::Listed(entries) => entries.iter().any(|entry| {
                entry.parse() == Ok(gpu.device) || entry.starts_with("GPU-") && gpu.uuid.starts_with(entry)
            }),
            Allocation::Open => is_unclaimed(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The job's among three GPUs, of which somebody else has the last open.
    fn allocated(models: [&str; 3], variables: &[(&str, &str)]) -> Vec<u32> {
        let gpu = |(device, name): (u32, &str)| Gpu {
            device,
            uuid: format!("GPU-{device}abc"),
            name: name.into(),
            ..Gpu::default()
        };
        let gpus: Vec<Gpu> = (0..).zip(models).map(gpu).collect();
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        let allocation = Allocation::described_by(&gpus, variable);
        gpus.iter().filter(|gpu| allocation.includes(gpu, || gpu.device < 2)).map(|gpu| gpu.device).collect()
    }

    #[test]
    fn only_what_the_job_was_given_or_could_take_is_its_own() {
        let (alike, unlike, visible) = (["A"; 3], ["A", "B", "A"], "CUDA_VISIBLE_DEVICES");
        assert_eq!(allocated(alike, &[]), [0, 1]);
        assert_eq!(allocated(alike, &[("SLURM_JOB_ID", "7")]), [0; 0]);
        assert_eq!(allocated(unlike, &[("SLURM_JOB_ID", "7"), (visible, "2,0")]), [0, 2]);
        assert_eq!(allocated(alike, &[(visible, "GPU-1a,-1,2")]), [1]);
        assert_eq!(allocated(alike, &[(visible, "MIG-0abc")]), [0; 0]);
        assert_eq!(allocated(alike, &[(visible, "")]), [0; 0]);
        assert_eq!(allocated(unlike, &[(visible, "0,GPU-2")]), [2]);
        assert_eq!(allocated(unlike, &[(visible, "0"), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID")]), [0]);
    }
}
