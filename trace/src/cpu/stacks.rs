//! Each frame once, and stacks as a tree of them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rusqlite::Connection;
use rustc_hash::FxHashMap;

use super::{Frame, FrameId, SourceLine, StackId};
use crate::StringId;
use crate::storage::strings::Strings;
use crate::storage::table;

/// A frame with numbers for its strings. A line of zero is not known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameRow {
    function: StringId,
    file: StringId,
    line: u32,
    module: StringId,
    inlined: bool,
    named: bool,
}

impl FrameRow {
    pub fn new(frame: Frame, strings: &mut Strings) -> FrameRow {
        FrameRow {
            function: strings.intern(frame.function),
            file: strings.intern(frame.file.unwrap_or_default()),
            line: frame.line.unwrap_or(0),
            module: strings.intern(frame.module),
            inlined: frame.inlined,
            named: frame.named,
        }
    }

    pub fn spelled(self, strings: &Strings) -> Frame<'_> {
        Frame {
            function: strings.get(self.function),
            file: Some(strings.get(self.file)).filter(|file| !file.is_empty()),
            line: Some(self.line).filter(|&line| line > 0),
            module: strings.get(self.module),
            inlined: self.inlined,
            named: self.named,
        }
    }
}

/// Number `n` of a frame or a stack is at index `n - 1`, and a stack comes after its caller.
#[derive(Clone, Default)]
pub struct Stacks {
    pub frames: Vec<FrameRow>,
    pub nodes: Vec<(StackId, FrameId)>,
    pub sites: BTreeMap<StringId, FrameId>,
    pub source: BTreeMap<(String, u32), String>,
}

/// Adds to [`Stacks`] without repeats.
#[derive(Clone, Default)]
pub struct StackBuilder {
    pub stacks: Stacks,
    frames: FxHashMap<FrameRow, FrameId>,
    nodes: FxHashMap<(StackId, FrameId), StackId>,
}

impl StackBuilder {
    pub fn frame(&mut self, row: FrameRow) -> FrameId {
        *self.frames.entry(row).or_insert_with(|| {
            self.stacks.frames.push(row);
            FrameId(self.stacks.frames.len() as u32)
        })
    }

    pub fn stack(&mut self, caller: StackId, frame: FrameId) -> StackId {
        *self.nodes.entry((caller, frame)).or_insert_with(|| {
            self.stacks.nodes.push((caller, frame));
            StackId(self.stacks.nodes.len() as u32)
        })
    }
}

impl Stacks {
    pub fn node(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.nodes.get((stack.0 as usize).wrapping_sub(1)).copied()
    }

    pub fn frame(&self, id: FrameId) -> Option<FrameRow> {
        self.frames.get((id.0 as usize).wrapping_sub(1)).copied()
    }

    pub fn write(&self, connection: &Connection) -> Result<()> {
        let mut insert = connection.prepare("INSERT INTO frame_ids VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
        for it in &self.frames {
            insert.execute((it.function.0, it.file.0, it.line, it.module.0, it.inlined, it.named))?;
        }
        let mut insert = connection.prepare("INSERT INTO stack_ids VALUES (NULL, ?, ?)")?;
        self.nodes.iter().try_for_each(|(caller, frame)| insert.execute((caller.0, frame.0)).map(drop))?;
        let mut insert = connection.prepare("INSERT INTO site_ids VALUES (?, ?)")?;
        self.sites.iter().try_for_each(|(site, frame)| insert.execute((site.0, frame.0)).map(drop))?;
        let lines =
            self.source.clone().into_iter().map(|((file, line), text)| SourceLine { file, line, text });
        table::write(connection, "source_lines", lines)
    }

    pub fn read(connection: &Connection) -> Result<Stacks> {
        let mut frames = connection
            .prepare("SELECT function, file, line, module, inlined, named FROM frame_ids ORDER BY id")?;
        let frames = frames.query_map([], |row| {
            let [function, file, module] = [row.get(0)?, row.get(1)?, row.get(3)?].map(StringId);
            Ok(FrameRow {
                function,
                file,
                line: row.get(2)?,
                module,
                inlined: row.get(4)?,
                named: row.get(5)?,
            })
        })?;
        let mut nodes = connection.prepare("SELECT caller, frame FROM stack_ids ORDER BY id")?;
        let nodes = nodes.query_map([], |row| Ok((StackId(row.get(0)?), FrameId(row.get(1)?))))?;
        let mut sites = connection.prepare("SELECT site, frame FROM site_ids")?;
        let sites = sites.query_map([], |row| Ok((StringId(row.get(0)?), FrameId(row.get(1)?))))?;
        let source = table::read::<SourceLine>(connection, "source_lines")?;
        let stacks = Stacks {
            frames: frames.collect::<Result<_, _>>()?,
            nodes: nodes.collect::<Result<_, _>>()?,
            sites: sites.collect::<Result<_, _>>()?,
            source: source.into_iter().map(|it| ((it.file, it.line), it.text)).collect(),
        };
        // A stack that called itself would never end.
        let is_whole = |(earlier, &(caller, frame)): (usize, &(StackId, FrameId))| {
            caller.0 as usize <= earlier && stacks.frame(frame).is_some()
        };
        ensure!(stacks.nodes.iter().enumerate().all(is_whole), "its table `stack_ids` is damaged");
        Ok(stacks)
    }
}
