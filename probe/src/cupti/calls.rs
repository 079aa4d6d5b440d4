//! Which CUDA calls are recorded. Two thirds of PyTorch's only ask for the current device, and
//! tracing those as well adds about a fifth to a training step.

use std::collections::HashMap;

use rankscope_spool::gpu::Api;

use super::library::{Cupti, kind};

/// CUPTI cannot be asked how many functions it knows. Release 13.5 numbers them up to 876.
const ID_LIMIT: u32 = 2048;

/// The functions that launch, copy, set or wait, by the numbers that this CUPTI gives them.
pub struct Calls(HashMap<(Api, u32), String>);

impl Calls {
    pub fn of(cupti: &Cupti) -> Calls {
        let ids =
            [Api::Runtime, Api::Driver].into_iter().flat_map(|api| (1..ID_LIMIT).map(move |id| (api, id)));
        let named = ids.filter_map(|(api, id)| Some(((api, id), cupti.call_name(api, id)?)));
        Calls(named.filter(|(_, name)| is_wanted(name)).collect())
    }

    /// `None` for a function that is not recorded.
    pub fn name(&self, api: Api, id: u32) -> Option<&str> {
        self.0.get(&(api, id)).map(String::as_str)
    }

    /// Enables them one by one where CUPTI can. Elsewhere it reports every call, and the others
    /// are left out when its buffers are read.
    pub fn enable(&self, cupti: &Cupti) -> Result<(), String> {
        if self.0.is_empty() {
            return Err("CUPTI gave no names for them".into());
        }
        if !self.0.keys().all(|&(api, id)| cupti.enable_call(api, id)) {
            cupti.enable(kind::RUNTIME)?;
            cupti.enable(kind::DRIVER)?;
        }
        Ok(())
    }
}

fn is_wanted(name: &str) -> bool {
    // A function such as cudaGraphAddMemcpyNode only edits a graph.
    ["Launch", "Memcpy", "Memset", "Synchronize", "StreamWait"].iter().any(|word| name.contains(word))
        && !name.contains("Node")
}
