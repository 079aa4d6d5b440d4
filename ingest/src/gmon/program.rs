//! Gives a profile's samples and calls to functions, by gprof's rules.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rankscope_symbols::{Binary, Detail, Location};
use rankscope_trace::cpu::{Calls, Method, Sample, Sampling, State};
use rankscope_trace::{NodeTime, RankWriter, StackId};

use super::file::{Gmon, Histogram};
use super::fit;
use crate::source_lines::{frame_at, keep_hot_lines};

/// gprof divides bins among functions in steps of two bytes.
const UNIT: u64 = 2;

/// An executable that was built with `-pg`.
pub struct Program {
    binary: Binary,
    path: String,
}

impl Program {
    /// Fails for one without symbols.
    pub fn open(path: &Path) -> Result<Program> {
        let binary = Binary::open(path)?;
        ensure!(
            binary.detail() > Detail::Exports,
            "{} is stripped, so its functions have no names. Give the same build from before it was stripped",
            path.display()
        );
        Ok(Program { binary, path: path.canonicalize()?.to_string_lossy().into() })
    }

    /// Without its folder.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Fails unless it wrote the profile. Returns what its addresses were shifted by.
    fn bias(&self, gmon: &Gmon) -> Result<u64> {
        fit::bias(gmon, self.binary.elf()).with_context(|| {
            format!("it does not match {}, which must be the very build that wrote it", self.path)
        })
    }

    /// Stores how often each function called each other.
    pub fn write_calls(&self, gmon: &Gmon, writer: &mut RankWriter) -> Result<()> {
        let (bias, symbols) = (self.bias(gmon)?, self.binary.symbols());
        let function = |address: u64| {
            let is_in_program = gmon.histograms.iter().any(|it| it.addresses.contains(&address));
            self.symbol_at(address.wrapping_sub(bias)).filter(|_| is_in_program)
        };
        let mut counts: BTreeMap<(usize, usize), u64> = BTreeMap::new();
        for arc in &gmon.arcs {
            if let Some(pair) = function(arc.from).zip(function(arc.to)) {
                *counts.entry(pair).or_default() += u64::from(arc.count);
            }
        }
        for ((caller, callee), count) in counts {
            let [caller, callee] = [caller, callee]
                .map(|it| writer.frame(frame_at(&self.locate(symbols[it].range.start), &self.path)));
            writer.add_calls(Calls { caller: Some(caller), callee, count });
        }
        Ok(())
    }

    /// Stores the histogram as samples of one thread that follow each other from `start` on, and
    /// returns their total time.
    pub fn write_samples(
        &self,
        gmon: &Gmon,
        writer: &mut RankWriter,
        thread: u32,
        start: NodeTime,
    ) -> Result<i64> {
        let bias = self.bias(gmon)?;
        let mut seconds: BTreeMap<u64, f64> = BTreeMap::new();
        for histogram in &gmon.histograms {
            self.share_out(histogram, bias, |address, time| *seconds.entry(address).or_default() += time);
        }
        let weighted: Vec<(Location, i64)> = seconds
            .into_iter()
            .map(|(address, time)| (self.locate(address), (time * 1e9).round() as i64))
            .collect();
        let mut total_ns = 0;
        for &(ref location, weight_ns) in &weighted {
            let frame = writer.frame(frame_at(location, &self.path));
            let (stack, time) =
                (writer.stack(StackId(0), frame), NodeTime::from_ns((start.0 + total_ns) as u64));
            writer.add_sample(Sample { thread, time, weight_ns, state: State::Running, stack })?;
            total_ns = total_ns.saturating_add(weight_ns).min(1 << 60);
        }
        keep_hot_lines(
            writer,
            weighted.iter().filter_map(|(it, ns)| Some((it.file.as_deref()?, it.line?, *ns))),
        );
        let note = "gmon.out has only the time in the executable itself, and none in shared libraries, MPI or the kernel";
        writer.set_sampling(Sampling {
            method: Some(Method::Histogram),
            notes: vec![note.into()],
            ..Sampling::default()
        });
        Ok(total_ns)
    }

    /// A function has all up to the next one, and a bin on the border is shared by how it lies.
    fn share_out(&self, histogram: &Histogram, bias: u64, mut give: impl FnMut(u64, f64)) {
        let (symbols, addresses) = (self.binary.symbols(), &histogram.addresses);
        let width = ((addresses.end - addresses.start) / UNIT) as f64 / f64::from(histogram.bins);
        let edge = |bin: u32| {
            (addresses.start.wrapping_sub(bias) / UNIT).saturating_add((width * f64::from(bin)) as u64)
        };
        for &(bin, count) in &histogram.counts {
            let (low, high) = (edge(bin), edge(bin + 1));
            let first = symbols.partition_point(|it| it.range.start / UNIT <= low).saturating_sub(1);
            for (index, symbol) in
                symbols.iter().enumerate().skip(first).take_while(|it| it.1.range.start / UNIT < high)
            {
                let from = low.max(symbol.range.start / UNIT);
                let to = symbols.get(index + 1).map_or(high, |next| high.min(next.range.start / UNIT));
                if from < to {
                    let samples = (to - from) as f64 * f64::from(count) / width;
                    let address = from.saturating_mul(UNIT).max(symbol.range.start);
                    // The padding after a function has no line, but the stubs after `_init` have a name.
                    let is_placed = symbol.range.contains(&address) || self.binary.function_at(address).named;
                    give(
                        if is_placed { address } else { symbol.range.start },
                        samples / f64::from(histogram.samples_per_second),
                    );
                }
            }
        }
    }

    fn symbol_at(&self, address: u64) -> Option<usize> {
        self.binary.symbols().partition_point(|it| it.range.start <= address).checked_sub(1)
    }

    /// Code that was inlined counts for the function that it is in, whose calls were counted.
    fn locate(&self, address: u64) -> Location {
        self.binary.locate(address).pop().unwrap_or_default()
    }
}
