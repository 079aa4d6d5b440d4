//! What a node's counters and the processor's add to a finding.

use rankscope_analysis::FindingKind::SlowNode;
use rankscope_analysis::{NodeCounter, Workload};
use rankscope_trace::State::Running;
use rankscope_trace::{NodeReading, RankReading};

use crate::program::Program;
use crate::{blamed, delay, report};

const BILLION: u64 = 1_000_000_000;

fn lockstep(work: &[i64]) -> Program {
    let mut program = Program::new(work.len(), 0);
    for _ in 0..25 {
        work.iter().enumerate().for_each(|(rank, &ms)| program.spend(rank, Running, &["solve", "main"], ms));
        program.allreduce(1);
    }
    program
}

#[test]
fn other_processes_on_a_slow_node_are_its_cpu_time_less_that_of_its_ranks() {
    let program = lockstep(&[20, 20, 20, 20, 40, 40]);
    let with_others = |cpus: [f64; 3]| {
        report(program.sketch_as(&program.everybody(), |sketch, rank| {
            let sketch = sketch.on_node(&format!("n{}", rank / 2), 0, 0);
            let sketch =
                sketch.reading([RankReading { time: 1000, cpu_ns: Some(BILLION), ..Default::default() }]);
            let busy = |time: i64| NodeReading {
                time,
                cpu_ns: Some(((2.0 + cpus[rank / 2]) * 1e6) as u64 * time as u64),
                ..Default::default()
            };
            if rank % 2 == 0 { sketch.reading_node([0, 1000].map(busy)) } else { sketch }
        }))
    };
    let crowded = with_others([0.0, 0.0, 1.5]);
    assert_eq!(blamed(&crowded), [(SlowNode, vec![4, 5])]);
    let [sign] = &crowded.findings[0].node_signs[..] else { panic!("{:?}", crowded.findings) };
    assert_eq!(
        (&sign.node[..], sign.counter, sign.value, sign.usual),
        ("n2", NodeCounter::OtherCpus, 1.5, Some(0.0))
    );
    assert_eq!(with_others([1.0, 1.0, 1.5]).findings[0].node_signs, []);
}

#[test]
fn instructions_tell_more_work_from_slower_work() {
    let program = lockstep(&[20, 40]);
    let with_instructions = |late: u64| {
        report(program.sketch_as(&[0, 1], |sketch, rank| match rank {
            0 => sketch.counting("solve", BILLION, 2 * BILLION).counting(
                "progress@/lib/libmpi.so.40",
                BILLION,
                3 * BILLION,
            ),
            _ => sketch.counting("solve", 2 * BILLION, late * BILLION),
        }))
    };
    let [slower, between, more] = [2, 3, 4].map(with_instructions);
    assert_eq!(
        [&slower, &between, &more].map(|report| delay(report).workload),
        [Workload::Slower { per_cycle: 1.0, usual: 2.0 }, Workload::More, Workload::MoreInstructions(2.0)]
    );
    let solve = &slower.profile.hotspots[0];
    assert_eq!(
        (solve.instructions_per_cycle, &solve.instructions_per_cycle_by_rank[..]),
        (Some(4.0 / 3.0), &[(0, 2.0), (1, 1.0)][..])
    );
}
