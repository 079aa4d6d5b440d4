//! What counts as wrong, and why. `docs/findings.md` and `docs/gpu-findings.md` give these to users.

// Any finding

/// Less than this share of the window is not worth anybody's time.
pub const LEAST_SHARE: f64 = 0.02;
/// Nor can less than this be told from one delay by the operating system's scheduler.
pub const LEAST_SAVING_NS: i64 = 10_000_000;
/// What does not recur must save this much more, since any run has a few hiccups.
pub const HICCUPS_NS: i64 = 100_000_000;
/// If more than this share of the ranks' time is waiting that was not measured, it could hide a finding.
pub const MOST_UNMEASURED: f64 = 0.01;
/// Waiting that falls on all ranks alike is a finding from this share of the window. Below it, any machine has some.
pub const DIFFUSE_SHARE: f64 = 0.1;
/// The part of a pipeline's saving by which it is ordered among the findings.
pub const PIPELINE_WEIGHT: f64 = 0.25;
/// The same for the saving of doing without some reading or writing.
pub const OUTPUT_WEIGHT: f64 = 0.5;
/// What is lost within ranks, to threads or files, is a finding from this share of the window.
pub const LEAST_INSIDE_SHARE: f64 = 0.05;
/// Less than this part of something is hardly any of it.
pub const HARDLY_ANY: f64 = 0.1;

// The verdict

/// A job is not cleared if more than this share of its time is waiting, unexplained or not recorded.
pub const MOST_UNCLEAR: f64 = 0.1;
/// Nor if one rank holds each of the others up for this share of the window more than the next rank does.
pub const MOST_UNPROVEN: f64 = 0.08;
/// A start on CPUs that takes more of the window could hide a fault, and is judged.
pub const MOST_WARMUP_SHARE: f64 = 0.05;
/// More slow iterations than this are no warm-up, unless they are that short.
pub const MOST_WARMUP_ITERATIONS: usize = 3;

// While the job runs

/// A finding raises an alarm once windows in a row have it and save this much together. Any machine has a slow moment.
pub const SURE_IF_REPEATED_NS: i64 = 400_000_000;
/// Or once a single window saves this much.
pub const SURE_AT_ONCE_NS: i64 = 3_000_000_000;

// Calls

/// Any MPI call may take this long.
pub const LEAST_CALL_NS: i64 = 20_000;
/// And so many times the power of two below what its kind and size need.
pub const TIMES_USUAL: i64 = 4;
/// A transfer over a busy network may take this much more, and this much for each byte, as gigabit Ethernet does.
pub const PLAUSIBLE_CALL_NS: i64 = 200_000;
pub const PLAUSIBLE_NS_PER_BYTE: i64 = 10;
/// A rank that is away from MPI for this long is in a phase of its own, and not just between two calls.
pub const LONG_ABSENCE_NS: i64 = 3_000_000;

// Roles

/// Ranks have different roles if each spends this share of its time in code that the other hardly runs.
pub const FOREIGN_CODE: f64 = 0.5;
/// Fewer samples than this may miss such code by chance.
pub const LEAST_STACKS: u32 = 10;
/// A master with so many times less work than the median rank has little to do.
pub const IDLE_MASTER: i64 = 4;
/// Handing out tasks may keep the workers waiting for this share of the window.
pub const MASTERS_SHARE: f64 = 0.05;

// Hangs

/// A job that is killed is always in the middle of something. A rank counts as stuck once neither it nor
/// any that it depends on has got anywhere for this long, and for longer than any call that did return.
pub const LEAST_HANG_NS: i64 = 2_000_000_000;

// Late ranks

/// How many columns may lead a search, whether or not it finds anything.
pub const MOST_LEADS: usize = 24;
/// Fewer slices than this say nothing about whether an excess lasts.
pub const LEAST_SLICES: usize = 4;
/// Scatter alone reaches this t-score less than once in a hundred runs.
pub const STEADY_T: f64 = 3.5;
/// The same for the F-score.
pub const STEADY_F: f64 = 8.0;
/// A range names the place better than a function if it takes this many times as long, since most of it is extra.
pub const TELLING_RANGE: f64 = 2.0;
/// With more than this share of the difference outside the largest activity, that one alone would mislead.
pub const NOTABLE_REST: f64 = 0.25;
/// Ranks that have this part of all the lateness in some work cause it, even if not steadily.
pub const DOMINANT: f64 = 0.7;
/// A rank works alone if this share of the others are blocked meanwhile.
pub const ALONE: f64 = 0.9;
/// Two cores of one model may differ in speed by this much, as their neighbours and their clocks do.
pub const CORE_SPEEDS: f64 = 0.1;
/// A node that is slower than this has been given more to do.
pub const MOST_NODE_SLOWDOWN: f64 = 4.0;
/// Work is regular if no instance takes over so many times the mean.
pub const REGULAR: i64 = 4;
/// So many times as many instances are more.
pub const MORE_OFTEN: f64 = 1.2;
/// Hardware counters are sampled, and fewer cycles than this are too few samples.
pub const LEAST_CYCLES: u64 = 500_000_000;

// Call paths

/// Samples explain an excess if they hold this much of it, and at least a trace of that is on the CPU.
pub const MOST_OF_THE_EXCESS: f64 = 0.4;
pub const TRACE_OF_THE_EXCESS: f64 = 0.05;
/// A function is named if it has the first of these shares of the extra time, or failing that the second.
pub const LEAST_PATH_SHARES: [f64; 2] = [0.33, 0.125];
/// A caller says more than its callee if the other ranks' part of its time is lower by this much.
pub const RARER: f64 = 0.1;

// Task farms

/// A task is long if it takes so many times the mean of the others.
pub const LONG_TASK: i64 = 3;
/// Fewer tasks than this say nothing about their worker.
pub const LEAST_TASKS: u32 = 4;
/// How much longer than the median worker's a slow one's tasks take.
pub const SLOW_WORKER: f64 = 1.25;
/// Tasks may differ by themselves, so it must be slow throughout, by this many standard errors.
pub const SLOW_WORKER_T_SCORE: f64 = 5.0;
/// Where tasks are handed out as workers come free, no worker's total is more than this many times the mean.
pub const HANDED_OUT: f64 = 1.15;

// Slow links

/// How many times slower than the median pair of nodes.
pub const SLOW_LINK: i64 = 3;
/// Among fewer messages, even the quickest may have had a late receiver.
pub const LEAST_MESSAGES: u32 = 8;

// GPUs

/// Healthy GPUs of one model differ by less than this.
pub const LEAST_SLOWDOWN: f64 = 1.05;
/// A reason counts as the cause if it is given this much more often than on a healthy GPU.
pub const LEAST_THROTTLED: f64 = 0.1;
/// A rank with less than this share of a GPU's busiest rank's work only touches it, as when every rank
/// sets up a context on the first GPU before choosing its own.
pub const LEAST_USE: f64 = 0.01;
/// A GPU that is in use for more of the time than this, in percent, is somebody else's.
pub const MAX_IDLE_UTILISATION: f64 = 5.0;

// Files

/// Turning numbers into text takes no longer than this for each byte, and compressing no longer than that.
pub const TEXT_NS_PER_BYTE: f64 = 300.0;
pub const LIBRARY_NS_PER_BYTE: f64 = 5000.0;
/// What the kernel usually needs for a call on a cached file, for each of its bytes, and for a page fault.
pub const KERNEL_NS_PER_CALL: f64 = 1000.0;
pub const KERNEL_NS_PER_BYTE: f64 = 0.3;
pub const KERNEL_NS_PER_FAULT: f64 = 1000.0;
/// A parallel file system's client may need so many times as much.
pub const KERNEL_SLOWDOWN: f64 = 20.0;
/// Libraries read fewer bytes than this by themselves, so those say nothing about the program.
pub const LEAST_FILE_BYTES: f64 = 65536.0;
/// From this many calls of under this many bytes on average, the calls cost more than their data.
pub const MANY_FILE_CALLS: f64 = 1000.0;
pub const SMALL_CALL_BYTES: f64 = 1024.0;
/// A rank that writes in large pieces to a healthy file system gets 500 MB a second. One that gets under 100 has a slow one.
pub const FILE_NS_PER_BYTE: f64 = 2.0;
pub const SLOW_FILE_NS_PER_BYTE: f64 = 10.0;

// Memory

/// A rise must last through a window of at least the first of these, or else through its end for at least the second.
pub const LEAST_GROWTH_SPAN_NS: [i64; 2] = [1_000_000_000, 60_000_000_000];
/// Allocators and MPI's buffers grow by less than this many bytes, or this share, on their way to a level.
pub const LEAST_GROWTH_BYTES: f64 = (16 << 20) as f64;
pub const LEAST_GROWTH_SHARE: f64 = 0.05;
/// A step of over so many times the average is one large allocation.
pub const STEEPEST_STEP: f64 = 2.0;
/// A limit that is more than a day away, and so many times the window, will not be met.
pub const FAR_OFF_NS: i64 = 86_400_000_000_000;
pub const FAR_OFF_RUNS: i64 = 10;

// Nodes

/// A node's counter stands out at so many times that of the other nodes.
pub const UNUSUAL: f64 = 3.0;
/// Launchers and daemons keep fewer CPUs busy than this, and any network sends fewer segments again than that.
pub const LEAST_OTHER_CPUS: f64 = 0.25;
pub const LEAST_RETRANSMISSIONS: f64 = 10.0;

// Cores

/// A rank lacks a core if it goes without for this much more of the time that it wants one than the median rank.
pub const LACKING: f64 = 0.15;
/// That is a finding from this share of the window. The agent and the system take a little from any full node.
pub const LEAST_LACK_SHARE: f64 = 0.05;
/// A core is slow if a fixed loop takes this many times as long on it.
pub const LEAST_CORE_SLOWDOWN: f64 = 1.03;
/// A thread is busy if it wants a CPU for this share of its rank's life.
pub const BUSY: f64 = 0.25;
/// Threads that wait for a CPU for less of that time are taking turns.
pub const CONTENDED: f64 = 0.15;
/// In a shorter life, starting up is most of what threads do.
pub const SHORTEST_LIFE_NS: i64 = 200_000_000;

/// Loading that takes less of the window than this is what any training needs.
pub const LEAST_LOADING_SHARE: f64 = 0.1;
/// Samples are read from only so many ranks, evenly spread, where those stand for the rest.
pub const MOST_RANKS_READ: usize = 16;
/// A job's traffic goes through gloo if each rank has at least so many of its calls and waits.
pub const LEAST_GLOO_CALLS: u64 = 20;
/// And one in this time, on average.
pub const MOST_NS_PER_GLOO_CALL: i64 = 5_000_000_000;
/// Stages open their connections with messages of no more than this, in both directions at once.
pub const MOST_GREETING_BYTES: u64 = 64;
/// Ranks that share layers meet at least this many times as often as those that share only gradients.
pub const TENSOR_COLLECTIVES: u64 = 2;
