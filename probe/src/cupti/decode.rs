//! Reads CUPTI's activity records.
//!
//! The layouts are cudarc's for CUPTI 11.8. The structs have new names and sizes in most releases
//! (`CUpti_ActivityKernel8` to `13`), but only ever grow at the end: every field read here has the same offset in
//! the headers of each minor release from 11.8 to 13.5. CUPTI itself steps from one record to the next.

use std::borrow::Cow;
use std::ffi::c_char;
use std::mem::offset_of;

use cudarc::cupti::sys::CUpti_ActivitySynchronizationType::CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT;
use cudarc::cupti::sys::{
    CUpti_Activity as Header, CUpti_ActivityAPI as ApiCall, CUpti_ActivityCudaEvent as Event,
    CUpti_ActivityDevice4 as Device, CUpti_ActivityKernel8 as Kernel, CUpti_ActivityMemcpy5 as Memcpy,
    CUpti_ActivityMemcpyPtoP4 as PeerMemcpy, CUpti_ActivityMemset4 as Memset,
    CUpti_ActivitySynchronization as Synchronization,
};
use cudarc::driver::sys::CUuuid;
use rankscope_spool::GpuDevice;
use rankscope_spool::gpu::{Activity, Api, Call, Launch, Link, Record, Route, Task, Work};

use super::calls::Calls;
use super::library::{kind, text};
use super::memory;

/// A longer name is cut, so that its definition always fits in the ring for definitions.
pub const MAX_NAME_BYTES: usize = 64 << 10;

/// Reads one field of a record, or returns `None` if the buffer ends before it. A whole struct cannot be read:
/// its enums may hold values that cudarc lacks. A cast must keep the field's size.
macro_rules! field {
    ($record:ident, $layout:ident.$field:ident $(as $number:ty)?) => {
        $record.read(offset_of!($layout, $field), |layout: $layout| layout.$field $(as $number)?)?
    };
}

macro_rules! timed {
    ($record:ident, $layout:ident, $activity:expr) => {
        Decoded::Timed(Record {
            activity: $activity,
            start_ns: field!($record, $layout.start),
            end_ns: field!($record, $layout.end),
        })
    };
}

/// Kernels, copies and memsets have these fields under the same names.
macro_rules! work {
    ($record:ident, $layout:ident, $task:expr, $node:expr) => {
        timed!(
            $record,
            $layout,
            Activity::Work(Work {
                device: field!($record, $layout.deviceId),
                stream: field!($record, $layout.streamId),
                correlation: field!($record, $layout.correlationId),
                graph: field!($record, $layout.graphId),
                node: $node,
                task: $task,
            })
        )
    };
}

macro_rules! copy {
    ($record:ident, $layout:ident, $peers:expr) => {{
        let route = Route {
            direction: field!($record, $layout.copyKind),
            source: field!($record, $layout.srcKind),
            destination: field!($record, $layout.dstKind),
            peers: $peers,
        };
        work!($record, $layout, Task::Copy { bytes: field!($record, $layout.bytes), route }, 0)
    }};
}

/// A type of which any bytes are a valid value.
trait Plain {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for *const c_char {}
impl Plain for CUuuid {}

pub enum Decoded {
    /// Its times are as CUPTI gave them, and may be unusable.
    Timed(Record),
    Link(Link),
    Device(GpuDevice),
}

/// One record, and whatever follows it in its buffer.
pub struct Fields<'a> {
    bytes: &'a [u8],
    are_pointers_sound: bool,
}

impl<'a> Fields<'a> {
    /// # Safety
    /// CUPTI wrote the record, and the strings that it points to outlive `bytes`.
    pub unsafe fn handed_back(bytes: &'a [u8]) -> Fields<'a> {
        Fields { bytes, are_pointers_sound: true }
    }

    /// For a record that CUPTI may not have finished.
    pub fn copied(bytes: &'a [u8]) -> Fields<'a> {
        Fields { bytes, are_pointers_sound: false }
    }

    /// `None` for a record that we have no use for. `number` gives a name its number.
    pub fn decode(&self, calls: &Calls, number: impl FnOnce(&[u8]) -> u32) -> Option<Decoded> {
        match field!(self, Header.kind as u32) {
            kind::CONCURRENT_KERNEL => self.kernel(number),
            kind::MEMCPY => Some(copy!(self, Memcpy, None)),
            kind::PEER_MEMCPY => {
                let peers = (field!(self, PeerMemcpy.srcDeviceId), field!(self, PeerMemcpy.dstDeviceId));
                Some(copy!(self, PeerMemcpy, Some(peers)))
            }
            kind::MEMSET => Some(work!(self, Memset, Task::Memset { bytes: field!(self, Memset.bytes) }, 0)),
            kind::RUNTIME => self.call(Api::Runtime, calls, number),
            kind::DRIVER => self.call(Api::Driver, calls, number),
            kind::CUDA_EVENT => self.event().map(Decoded::Link),
            kind::SYNCHRONIZATION => self.stream_wait().map(Decoded::Link),
            kind::DEVICE => self.device().map(Decoded::Device),
            _ => None,
        }
    }

    fn kernel(&self, number: impl FnOnce(&[u8]) -> u32) -> Option<Decoded> {
        let launch = Launch {
            registers: field!(self, Kernel.registersPerThread).into(),
            grid: [
                field!(self, Kernel.gridX as u32),
                field!(self, Kernel.gridY as u32),
                field!(self, Kernel.gridZ as u32),
            ],
            block: [
                field!(self, Kernel.blockX as u32),
                field!(self, Kernel.blockY as u32),
                field!(self, Kernel.blockZ as u32),
            ],
            static_shared_bytes: field!(self, Kernel.staticSharedMemory as u32),
            dynamic_shared_bytes: field!(self, Kernel.dynamicSharedMemory as u32),
        };
        let (name, node) = (self.string(field!(self, Kernel.name)), field!(self, Kernel.graphNodeId) as u32);
        Some(work!(self, Kernel, Task::Kernel { name: number(&name), launch }, node))
    }

    fn call(&self, api: Api, calls: &Calls, number: impl FnOnce(&[u8]) -> u32) -> Option<Decoded> {
        let call = Call {
            api,
            name: number(calls.name(api, field!(self, ApiCall.cbid))?.as_bytes()),
            thread: field!(self, ApiCall.threadId),
            correlation: field!(self, ApiCall.correlationId),
        };
        Some(timed!(self, ApiCall, Activity::Call(call)))
    }

    fn event(&self) -> Option<Link> {
        Some(Link {
            is_wait: false,
            correlation: field!(self, Event.correlationId),
            stream: field!(self, Event.streamId),
            event: field!(self, Event.eventId),
        })
    }

    /// `None` where it is the host that waits.
    fn stream_wait(&self) -> Option<Link> {
        const STREAM_WAIT: u32 = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT as u32;
        (field!(self, Synchronization.type_ as u32) == STREAM_WAIT).then_some(Link {
            is_wait: true,
            correlation: field!(self, Synchronization.correlationId),
            stream: field!(self, Synchronization.streamId),
            event: field!(self, Synchronization.cudaEventId),
        })
    }

    /// `None` for a GPU that `CUDA_VISIBLE_DEVICES` hides.
    fn device(&self) -> Option<GpuDevice> {
        let properties = [
            ("memory_bytes", field!(self, Device.globalMemorySize)),
            ("l2_cache_bytes", field!(self, Device.l2CacheSize).into()),
            ("threads_per_warp", field!(self, Device.numThreadsPerWarp).into()),
            ("clock_khz", field!(self, Device.coreClockRate).into()),
            ("multiprocessors", field!(self, Device.numMultiprocessors).into()),
            ("warps_per_multiprocessor", field!(self, Device.maxWarpsPerMultiprocessor).into()),
            ("blocks_per_multiprocessor", field!(self, Device.maxBlocksPerMultiprocessor).into()),
            ("shared_bytes_per_multiprocessor", field!(self, Device.maxSharedMemoryPerMultiprocessor).into()),
            ("registers_per_multiprocessor", field!(self, Device.maxRegistersPerMultiprocessor).into()),
            ("registers_per_block", field!(self, Device.maxRegistersPerBlock).into()),
            ("shared_bytes_per_block", field!(self, Device.maxSharedMemoryPerBlock).into()),
            ("threads_per_block", field!(self, Device.maxThreadsPerBlock).into()),
            ("compute_capability_major", field!(self, Device.computeCapabilityMajor).into()),
            ("compute_capability_minor", field!(self, Device.computeCapabilityMinor).into()),
        ];
        (field!(self, Device.isCudaVisible) != 0).then_some(GpuDevice {
            device: field!(self, Device.id),
            uuid: self.device_uuid()?,
            // Newer releases let us free the name and older ones do not, so its few bytes are left.
            name: String::from_utf8_lossy(&self.string(field!(self, Device.name))).into_owned(),
            properties: properties.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        })
    }

    /// The instances of a partitioned card share its UUID, though each is a GPU of its own.
    fn device_uuid(&self) -> Option<String> {
        let (card, instance) = (dashed(field!(self, Device.uuid)), field!(self, Device.migUuid));
        Some(if field!(self, Device.isMigEnabled) == 0 {
            format!("GPU-{card}")
        } else if instance.bytes == [0; 16] {
            format!(
                "MIG-GPU-{card}/{}/{}",
                field!(self, Device.gpuInstanceId),
                field!(self, Device.computeInstanceId)
            )
        } else {
            format!("MIG-{}", dashed(instance))
        })
    }

    /// The function is never called. It only gives the field's type.
    fn read<Layout, T: Plain>(&self, offset: usize, _: fn(Layout) -> T) -> Option<T> {
        let bytes = self.bytes.get(offset..offset + size_of::<T>())?;
        // SAFETY: there are enough bytes, and any will do.
        Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }

    /// `pointer` must be a field of this record.
    fn string(&self, pointer: *const c_char) -> Cow<'a, [u8]> {
        if !self.are_pointers_sound {
            return memory::text(pointer.addr(), MAX_NAME_BYTES).unwrap_or_default().into();
        }
        // SAFETY: by the promise made to `handed_back`.
        unsafe { text(pointer) }.unwrap_or_default().into()
    }
}

fn dashed(uuid: CUuuid) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-")
}
