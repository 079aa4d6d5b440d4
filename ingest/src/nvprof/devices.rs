//! The GPUs.

use anyhow::Result;
use rankscope_trace::Gpu;

use crate::import::cupti::{self, PROPERTIES};
use crate::import::database::{Database, StringTable};
use crate::import::recording::Recording;

pub fn read(database: &Database, strings: &StringTable, out: &mut Recording) -> Result<()> {
    let columns = format!("id isCudaVisible uuid name {}", PROPERTIES.map(|[.., column]| column).join(" "));
    database.each(&(database.select("CUPTI_ACTIVITY_KIND_DEVICE", &columns) + " LIMIT 1024"), |row| {
        let (device, is_visible) = (row.id(), row.number::<i64>() != Some(0));
        let uuid =
            row.bytes().and_then(|it| it.try_into().ok()).map(u128::from_be_bytes).filter(|&it| it != 0);
        let (uuid, name) = (uuid.map(as_nvidia_smi).unwrap_or_default(), strings.get(row.number()));
        if is_visible {
            out.describe(Gpu { device, uuid, name, properties: cupti::properties(row), ..Gpu::default() });
        }
        Ok(())
    })
}

fn as_nvidia_smi(uuid: u128) -> String {
    let hex = format!("{uuid:032x}");
    format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-"))
}
