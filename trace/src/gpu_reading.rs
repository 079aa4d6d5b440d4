//! What NVML says about a GPU at one moment.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::RunTime;
use crate::storage::series;

/// The names of a reading's values, as in SQL, in the order of [`GpuReading::values`].
pub const READING_COLUMNS: [&str; 9] = [
    "utilisation_percent",
    "memory_utilisation_percent",
    "memory_used_bytes",
    "clock_mhz",
    "memory_clock_mhz",
    "power_mw",
    "energy_mj",
    "temperature_c",
    "throttle_bits",
];
const VALUES: usize = READING_COLUMNS.len();

/// One look at a whole GPU, whoever was using it. A value is `None` where the GPU does not give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuReading<Time = RunTime> {
    /// When it was taken.
    pub time: Time,
    /// For how much of the driver's last period, of up to a second, any kernel ran. One that spins counts.
    pub utilisation_percent: Option<u64>,
    /// For how much of that period memory was read or written.
    pub memory_utilisation_percent: Option<u64>,
    /// Allocated memory.
    pub memory_used_bytes: Option<u64>,
    /// The multiprocessors' clock. The GPU's property `max_clock_mhz` is the most that it can be.
    pub clock_mhz: Option<u64>,
    /// The memory's clock.
    pub memory_clock_mhz: Option<u64>,
    /// What the board draws. The GPU's property `power_limit_mw` is its cap.
    pub power_mw: Option<u64>,
    /// Energy used since the driver was loaded, so only differences mean anything.
    pub energy_mj: Option<u64>,
    /// Of the chip.
    pub temperature_c: Option<u64>,
    /// Why the clocks are below their highest.
    pub throttle: Option<Throttle>,
}

/// NVML's reasons for lowered clocks, as its bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Throttle(pub u64);

impl Throttle {
    /// Nothing is running, which slows nothing down.
    pub const IDLE: Throttle = Throttle(0x1);
    /// The driver keeps the board under its power limit.
    pub const POWER_CAP: Throttle = Throttle(0x4);
    /// The driver keeps the chip or its memory under their highest temperature.
    pub const THERMAL: Throttle = Throttle(0x20);

    /// Each reason that holds a busy GPU back: its bit, and words that complete "throttled by …".
    pub const REASONS: [(u64, &str); 10] = [
        (0x2, "a clock setting"),
        (Throttle::POWER_CAP.0, "the power cap"),
        (0x8, "a hardware slowdown"),
        (0x10, "a slower GPU in its sync group"),
        (Throttle::THERMAL.0, "temperature"),
        (0x40, "overheating"),
        (0x80, "the power brake"),
        (0x100, "the display's clock"),
        (0x200, "the board's limit"),
        (0x400, "the reliability policy"),
    ];

    /// Those of [`Throttle::REASONS`] that apply.
    pub fn reasons(self) -> impl Iterator<Item = &'static str> {
        Throttle::REASONS.into_iter().filter(move |(bit, _)| self.0 & bit != 0).map(|(_, words)| words)
    }
}

impl<Time> GpuReading<Time> {
    /// In the order of [`READING_COLUMNS`].
    pub fn values(&self) -> [Option<u64>; VALUES] {
        [
            self.utilisation_percent,
            self.memory_utilisation_percent,
            self.memory_used_bytes,
            self.clock_mhz,
            self.memory_clock_mhz,
            self.power_mw,
            self.energy_mj,
            self.temperature_c,
            self.throttle.map(|it| it.0),
        ]
    }

    /// The reverse of [`GpuReading::values`].
    pub fn from_values(time: Time, values: [Option<u64>; VALUES]) -> GpuReading<Time> {
        GpuReading {
            time,
            utilisation_percent: values[0],
            memory_utilisation_percent: values[1],
            memory_used_bytes: values[2],
            clock_mhz: values[3],
            memory_clock_mhz: values[4],
            power_mw: values[5],
            energy_mj: values[6],
            temperature_c: values[7],
            throttle: values[8].map(Throttle),
        }
    }

    /// The same reading at another time, or on another clock.
    pub fn at<Other>(&self, time: Other) -> GpuReading<Other> {
        GpuReading::from_values(time, self.values())
    }
}

/// A block of readings, whose times are nanoseconds on either clock.
pub(crate) fn encode(readings: &[GpuReading<i64>]) -> Result<Vec<u8>> {
    series::encode(readings.iter().map(|reading| (reading.time, reading.values())))
}

pub(crate) fn decode(block: &[u8]) -> Result<Vec<GpuReading<i64>>> {
    Ok(series::decode(block)?
        .into_iter()
        .map(|(time, values)| GpuReading::from_values(time, values))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_tells_a_zero_from_a_value_that_was_not_given() {
        let full = GpuReading::from_values(-5, [0, 1, 80 << 30, 3, 4, 5, 1 << 50, 7, 0x24].map(Some));
        let readings = [full, GpuReading { time: 9, ..GpuReading::default() }, full.at(1 << 60)];
        assert_eq!(decode(&encode(&readings).unwrap()).unwrap(), readings);
    }
}
