//! The GPUs, under the numbers that a process knows them by.

use anyhow::Result;
use rankscope_trace::Gpu;

use super::Tables;
use crate::import::cupti::{self, PROPERTIES};
use crate::import::recording::Recording;

pub fn read(tables: &Tables, out: &mut Recording) -> Result<()> {
    let database = tables.database;
    // Newer releases know each process's numbering. Older ones have only that of nsys itself.
    let mut own: Vec<(Option<i64>, Option<u32>)> = Vec::new();
    let is_own = format!("pid = {} LIMIT 1024", tables.pid);
    database.each(&database.select_where("TARGET_INFO_CUDA_DEVICE", "gpuId cudaId pid", &is_own), |row| {
        own.push((row.number(), row.number()));
        Ok(())
    })?;
    let columns = format!("id cuDevice uuid name {}", PROPERTIES.map(|[_, column, _]| column).join(" "));
    database.each(&(database.select("TARGET_INFO_GPU", &columns) + " LIMIT 1024"), |row| {
        let (id, general) = (row.number(), row.number());
        let device =
            if own.is_empty() { general } else { own.iter().find(|it| it.0 == id).and_then(|it| it.1) };
        let uuid =
            row.text().filter(|it| !it.is_empty()).map(|it| format!("GPU-{}", it.trim_start_matches("GPU-")));
        let name = row.text().unwrap_or_default().into();
        let mut properties = cupti::properties(row);
        // The export has it in hertz.
        properties.entry("clock_khz".into()).and_modify(|rate| *rate /= 1000);
        if let Some(device) = device {
            out.describe(Gpu { device, uuid: uuid.unwrap_or_default(), name, properties, ..Gpu::default() });
        }
        Ok(())
    })
}
