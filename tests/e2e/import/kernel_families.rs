//! Traces whose collectives are not NCCL's usual kernels, or come without a process group.

use serde_json::{Value, json};

use super::training::{self, STEPS};
use super::{import, items};
use crate::support::{Lab, Run};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)";
const MS: i64 = 1_000_000;

/// Rank 2's `gemm` takes 20 ms longer than the others'. Each rank then communicates until its entry in `ends_us`.
fn job<'a>(lab: &'a Lab, name: &str, ends_us: [i64; 4], arguments: Value) -> Run<'a> {
    training::write(lab, "traces", |trace, rank| {
        let (computed, end) = (if rank == 2 { 30_020 } else { 10_020 }, ends_us[rank as usize]);
        trace.kernel("gemm", 7, 20, computed);
        let own = trace.kernel(name, 7, computed, end).as_object_mut().unwrap();
        own.extend(arguments.as_object().unwrap().clone());
        end
    });
    import(lab, "traces").0
}

fn of_ranks(run: &Run, key: &str) -> Vec<i64> {
    items(&run.report["ranks"]).iter().map(|rank| rank[key].as_i64().unwrap()).collect()
}

#[test]
fn the_late_rank_is_the_same_whoever_wrote_the_all_reduce() {
    let lab = Lab::without_jobs();
    let group = json!({"Collective name": "allreduce", "In msg nelems": 1024, "Out msg nelems": 1024,
        "dtype": "Float", "Group size": 4, "Process Group Name": "0", "Process Group Ranks": "[0, 1, 2, 3]"});
    let mut savings = Vec::new();
    for (name, arguments) in [
        (ALL_REDUCE, group),
        ("ncclSymkDevKernel_AllReduce_AGxLL_R_sum_f32", json!({})),
        ("void vllm::cross_device_reduce_1stage<__half, 4>(vllm::RankData*)", json!({})),
    ] {
        let run = job(&lab, name, [31_000; 4], arguments);
        let each_ns = STEPS * 20 * MS;
        assert_eq!(of_ranks(&run, "waited_ns"), [each_ns, each_ns, 0, each_ns], "{name}");
        assert_eq!(of_ranks(&run, "unmeasured_ns"), [0; 4], "{name}");
        assert!((of_ranks(&run, "caused_ns")[2] - 3 * each_ns).abs() < MS, "{name}");
        // Three ranks spend 21 ms of 32 in it, and one 1 ms.
        assert!((run.report["efficiency"]["waiting"].as_f64().unwrap() - 0.5).abs() < 0.02, "{name}");
        let straggler = items(&run.report["findings"]).iter().find(|it| it["kind"] == "straggler").unwrap();
        assert_eq!((&straggler["ranks"], &straggler["where"]), (&json!([2]), &json!("gemm")), "{name}");
        savings.push(straggler["saving_ns"].as_i64().unwrap());
    }
    assert_eq!(savings, [savings[0]; 3]);
}

/// Ranks 0 and 1 are a group, and leave 20 ms before the others. On clocks that were 20 ms apart they would be
/// last to come to a collective of all four.
#[test]
fn two_groups_of_ranks_are_not_taken_for_one() {
    let lab = Lab::without_jobs();
    for name in [ALL_REDUCE, "void vllm::cross_device_reduce_1stage<__half, 2>(vllm::RankData*)"] {
        let run = job(&lab, name, [11_000, 11_000, 31_000, 31_000], json!({}));
        assert_eq!(of_ranks(&run, "caused_ns"), [0; 4], "{name}");
        for (ns, each_us) in of_ranks(&run, "unmeasured_ns").into_iter().zip([980, 980, 980, 20_980]) {
            // The window may begin within the first step.
            assert!(((STEPS - 1) * each_us..=STEPS * each_us).contains(&(ns / 1000)), "{name}: {ns}");
        }
        assert_eq!(of_ranks(&run, "waited_ns"), of_ranks(&run, "unmeasured_ns"), "{name}");
        assert!(run.warnings().contains("AllReduce kernels was not measured"), "{}", run.warnings());
        assert!(
            items(&run.report["findings"]).iter().all(|it| it["worst"].is_null()),
            "{}",
            run.report["findings"]
        );
    }
}
