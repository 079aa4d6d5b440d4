//! What GPU work needs from other streams: what was recorded, and a guess only where nothing was.

use rankscope_analysis::Report;
use rankscope_trace::Timeline;
use rankscope_trace::details;
use rankscope_trace::sketch::{Sketch, Stroke, cuda, kernel};
use rankscope_trace::stream_wait::StreamWait;

use crate::{report, savings};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
const STEP_US: i64 = 100_000;
const COMPUTE: u32 = 1;
const SIDE: u32 = 2;
const NCCL: u32 = 3;

/// One rank's steps. The host queues all of a step at its beginning, and times count from then in microseconds.
#[derive(Default)]
struct Queue {
    strokes: Vec<Stroke>,
    step_us: i64,
    correlation: u64,
    calls_in_step: i64,
}

impl Queue {
    fn call(&mut self, name: &str) -> Stroke {
        self.correlation += 1;
        self.calls_in_step += 1;
        let at = self.step_us + self.calls_in_step;
        cuda(name, at, at).in_micros().correlated(self.correlation)
    }

    fn launch(&mut self, call: &str) {
        let call = self.call(call);
        self.strokes.push(call);
    }

    /// Work of the latest launch.
    fn work(&mut self, name: &str, stream: u32, start: i64, end: i64) {
        let work = kernel(name, stream, self.step_us + start, self.step_us + end);
        self.strokes.push(work.in_micros().correlated(self.correlation));
    }

    fn kernel(&mut self, name: &str, stream: u32, start: i64, end: i64) {
        self.launch("cudaLaunchKernel");
        self.work(name, stream, start, end);
    }

    /// Records an event, and returns that call's correlation.
    fn record(&mut self) -> u64 {
        self.correlation += 1;
        self.correlation
    }

    fn wait(&mut self, waiting_stream: u32, awaited_stream: u32, record: u64) {
        let call = self.call("cudaStreamWaitEvent");
        let (awaited_stream, calls_since_record) = (Some(awaited_stream), Some(self.correlation - record));
        self.strokes.push(call.detailed(
            details::to_json(&StreamWait { waiting_stream, awaited_stream, calls_since_record }).unwrap(),
        ));
    }

    fn wait_now(&mut self, waiting_stream: u32, awaited_stream: u32) {
        let record = self.record();
        self.wait(waiting_stream, awaited_stream, record);
    }
}

/// Ten steps on three ranks. `step` is told when its `gemm` ends: after 90 ms on rank 1, and after 30 on the
/// others. It ends with an all-reduce until the end of the step.
fn job(step: impl Fn(&mut Queue, i64)) -> Report {
    let rank = |run: Sketch, rank| {
        let mut queue = Queue { strokes: vec![kernel(ALL_REDUCE, NCCL, 0, 0)], ..Queue::default() };
        for step_us in (0..10).map(|step| step * STEP_US) {
            (queue.step_us, queue.calls_in_step) = (step_us, 0);
            step(&mut queue, if rank == 1 { 90_000 } else { 30_000 });
            queue.strokes.push(cuda("cudaDeviceSynchronize", step_us + 15, step_us + STEP_US).in_micros());
        }
        run.rank(rank, queue.strokes).change(|it| it.mpi_library = None)
    };
    report((0..3).fold(Timeline::sketch(), rank))
}

fn first_cause(report: &Report) -> &str {
    report.causes[0].name.given().unwrap_or_default()
}

/// `gemm`, and beside it a kernel that nothing waits for and that ends a moment later.
fn gemm_and_bystander(queue: &mut Queue, end: i64) {
    queue.kernel("gemm", COMPUTE, 20, end);
    queue.kernel("bystander", SIDE, 20, end + 5);
}

#[test]
fn the_kernel_that_was_waited_for_is_blamed_and_not_the_last_to_end() {
    let with = |wait: fn(&mut Queue)| {
        job(|queue, end| {
            gemm_and_bystander(queue, end);
            wait(queue);
            queue.kernel(ALL_REDUCE, NCCL, end + 10, STEP_US);
        })
    };
    assert_eq!(first_cause(&with(|queue| queue.wait_now(NCCL, COMPUTE))), "gemm");
    let relayed = with(|queue| {
        // No work ever uses up the waits of this stream.
        for _ in 0..300 {
            queue.wait_now(9, COMPUTE);
            queue.calls_in_step -= 1;
        }
        queue.wait_now(NCCL, 9);
    });
    assert_eq!(first_cause(&relayed), "gemm");

    // Without the wait's record, or its event's, the guess is all there is.
    assert_eq!(first_cause(&with(|queue| queue.launch("cudaStreamWaitEvent"))), "bystander");
    let unknown_event = with(|queue| {
        let call = queue.call("cudaStreamWaitEvent").detailed(r#"{"waiting_stream":3}"#);
        queue.strokes.push(call);
    });
    assert_eq!(first_cause(&unknown_event), "bystander");
}

#[test]
fn work_that_is_queued_after_the_event_is_not_waited_for() {
    let report = job(|queue, end| {
        queue.kernel("gemm", COMPUTE, 20, end);
        let record = queue.record();
        queue.kernel("later", COMPUTE, end, end + 5);
        queue.wait(NCCL, COMPUTE, record);
        queue.kernel(ALL_REDUCE, NCCL, end + 10, STEP_US);
    });
    let path = report.critical_path.unwrap();
    assert!(path.activities.iter().all(|it| it.name.given() != Some("later") || it.time_ns == 0), "{path:?}");
    assert_eq!(path.activities[0].name.given(), Some("gemm"));
}

#[test]
fn a_saving_does_not_stop_at_a_kernel_that_nothing_waits_for() {
    let saving_with = |wait: fn(&mut Queue)| {
        let report = job(|queue, end| {
            wait(queue);
            queue.kernel("gemm", COMPUTE, 20, end);
            queue.kernel("bystander", SIDE, 20, 70_000);
            queue.kernel(ALL_REDUCE, COMPUTE, end + 20, STEP_US);
        });
        savings(&report).1
    };
    // With a `gemm` of 30 on all ranks, the all-reduce ends after 40 and the step with the bystander, after 70.
    assert_eq!(saving_with(|queue| queue.wait_now(SIDE, COMPUTE)), 10 * 30);
    // The guess has the all-reduce begin only then.
    assert_eq!(saving_with(|queue| queue.launch("cudaStreamWaitEvent")), 10 * 20);
}

#[test]
fn the_legacy_default_stream_holds_work_up_without_any_event() {
    let report = job(|queue, end| {
        queue.wait_now(COMPUTE, SIDE);
        queue.kernel("gemm", COMPUTE, 20, end);
        queue.kernel(ALL_REDUCE, NCCL, end + 10, STEP_US);
    });
    assert_eq!((first_cause(&report), savings(&report).1), ("gemm", 10 * 60));
}

#[test]
fn the_edges_of_a_graph_are_still_guessed() {
    // The kernel before the all-reduce on its own stream would explain its start well enough.
    let report = job(|queue, end| {
        queue.wait_now(COMPUTE, SIDE);
        queue.launch("cudaGraphLaunch");
        queue.work("gemm", COMPUTE, 20, end);
        queue.work("beside", NCCL, 20, end - 10);
        queue.work(ALL_REDUCE, NCCL, end + 10, STEP_US);
    });
    assert_eq!(first_cause(&report), "gemm");
}
