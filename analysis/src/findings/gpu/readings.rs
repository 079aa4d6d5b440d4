//! What NVML said about a GPU within the window.

use anyhow::Result;
use rankscope_trace::Throttle;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::findings::thresholds::LEAST_THROTTLED;

/// Each is `None` if no reading gave it.
#[derive(Default)]
pub struct Readings {
    /// The mean, in percent.
    pub utilisation: Option<f64>,
    /// The mean while the GPU was not idle.
    pub clock_mhz: Option<f64>,
    pub hottest_celsius: Option<u64>,
    /// For each of [`Throttle::REASONS`], the share of the readings that give it.
    pub throttled: Option<[f64; Throttle::REASONS.len()]>,
}

/// Why a GPU's clocks were held down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    /// One of the bits in [`Throttle::REASONS`].
    pub reason: u64,
    /// The share of its readings that give it.
    pub share: f64,
    /// Its highest temperature.
    pub hottest_celsius: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: u64,
}

impl Mean {
    fn add(&mut self, value: Option<u64>) {
        self.sum += value.unwrap_or(0) as f64;
        self.count += u64::from(value.is_some());
    }

    fn value(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

impl Readings {
    pub(super) fn of(job: &Job, device: u32) -> Result<Readings> {
        let (mut utilisation, mut clock, mut hottest_celsius) = (Mean::default(), Mean::default(), None);
        let mut reasons = [Mean::default(); Throttle::REASONS.len()];
        for reading in job.timeline.gpu_readings(device) {
            let reading = reading?;
            if !(job.window.start..=job.window.end).contains(&reading.time) {
                continue;
            }
            utilisation.add(reading.utilisation_percent);
            clock.add(reading.clock_mhz.filter(|_| reading.throttle != Some(Throttle::IDLE)));
            hottest_celsius = hottest_celsius.max(reading.temperature_c);
            for (mean, (bit, _)) in reasons.iter_mut().zip(Throttle::REASONS) {
                mean.add(reading.throttle.map(|throttle| u64::from(throttle.0 & bit != 0)));
            }
        }
        Ok(Readings {
            utilisation: utilisation.value(),
            clock_mhz: clock.value(),
            hottest_celsius,
            throttled: reasons[0].value().map(|_| reasons.map(|mean| mean.value().unwrap_or(0.0))),
        })
    }

    /// The reason that sets this GPU apart most. Healthy GPUs under load are at their power cap too.
    pub fn throttling_beyond(&self, healthy: &Readings) -> Option<Throttling> {
        let shares = self.throttled?.into_iter().zip(healthy.throttled.unwrap_or_default());
        let ((share, _), (reason, _)) = shares
            .zip(Throttle::REASONS)
            .filter(|((own, usual), _)| own - usual >= LEAST_THROTTLED)
            .max_by(|(a, _), (b, _)| (a.0 - a.1).total_cmp(&(b.0 - b.1)))?;
        Some(Throttling { reason, share, hottest_celsius: self.hottest_celsius })
    }
}
