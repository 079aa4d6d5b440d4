//! What the page asks for. `web/src/data/served.ts` is the other side.

use std::str::FromStr;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::Value;

use super::http::{Request, Response};
use crate::Index;
use crate::html::packet;
use crate::index;

/// More than fit on any screen.
const MAX_RANKS: usize = 512;
const MAX_BUCKETS: i64 = 16_384;
/// More arrows than this to one rank would hide what is behind them.
const MAX_MESSAGES: usize = 400;
const MAX_THREADS: usize = 8;
/// Any two times within this can be subtracted.
const MAX_TIME: i64 = 1 << 60;

/// What is wrong with a request.
#[derive(Debug)]
struct Bad(String);

impl std::fmt::Display for Bad {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Bad {}

pub fn answer(index: &Index, request: &Request) -> Response {
    let query = Query { index, request };
    let packet = match request.path.as_str() {
        "/chunks" => query.chunks(),
        "/totals" => query.totals(),
        "/names" => query.names(),
        "/find" => query.find(),
        _ => return Response::refusal("404 Not Found", "There is no such page."),
    };
    match packet {
        Ok(packet) => Response::ok("application/octet-stream", packet),
        Err(error) if error.is::<Bad>() => Response::refusal("400 Bad Request", &error.to_string()),
        Err(error) => Response::refusal("500 Internal Server Error", &format!("{error:#}")),
    }
}

struct Query<'a> {
    index: &'a Index,
    request: &'a Request,
}

impl Query<'_> {
    fn chunks(&self) -> Result<Vec<u8>> {
        let ((from, to), buckets) = (self.window()?, self.get::<i64>("buckets")?);
        let (open, closed) = (self.places("open")?, self.places("closed")?);
        if open.len() + closed.len() > MAX_RANKS || !(1..=MAX_BUCKETS).contains(&buckets) {
            return Err(
                Bad(format!("ask for at most {MAX_RANKS} ranks, in 1 to {MAX_BUCKETS} buckets")).into()
            );
        }
        let resolution = (to - from) / buckets;
        let wanted = open.into_iter().map(|it| (it, false)).chain(closed.into_iter().map(|it| (it, true)));
        let chunk = |(place, is_summary)| {
            let most_messages = MAX_MESSAGES;
            self.index.chunk(index::Request { place, from, to, resolution, is_summary, most_messages })
        };
        let chunks: Vec<_> = wanted.collect::<Vec<_>>().into_par_iter().map(chunk).collect::<Result<_>>()?;
        packet(self.index, Value::Null, &[], &chunks)
    }

    fn totals(&self) -> Result<Vec<u8>> {
        let (from, to) = self.window()?;
        let places = self.places("ranks")?;
        // This may read every event of the run, and on the shared threads no chunk would be made meanwhile.
        let threads =
            rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(MAX_THREADS));
        let totals = threads.build()?.install(|| self.index.totals(&places, from, to))?;
        packet(self.index, Value::Null, &totals, &[])
    }

    fn names(&self) -> Result<Vec<u8>> {
        let (names, ranks) = self.index.names();
        packet(self.index, ranks.into(), &names, &[])
    }

    fn find(&self) -> Result<Vec<u8>> {
        let (place, text) = (self.place(self.get("rank")?)?, self.get::<String>("text")?);
        let found = self.index.find(place, &text, self.time("time")?, self.get("backward")?)?;
        packet(self.index, serde_json::to_value(found)?, &[], &[])
    }

    fn get<T: FromStr>(&self, name: &str) -> Result<T, Bad> {
        let value = self.request.parameter(name).and_then(|text| text.parse().ok());
        value.ok_or_else(|| Bad(format!("`{name}` is missing or cannot be read")))
    }

    fn time(&self, name: &str) -> Result<i64, Bad> {
        Ok(self.get::<i64>(name)?.clamp(-MAX_TIME, MAX_TIME))
    }

    fn window(&self) -> Result<(i64, i64), Bad> {
        let (from, to) = (self.time("from")?, self.time("to")?);
        if from <= to { Ok((from, to)) } else { Err(Bad("`from` is later than `to`".into())) }
    }

    fn place(&self, rank: u32) -> Result<usize, Bad> {
        self.index.place(rank).ok_or_else(|| Bad(format!("rank {rank} was not captured")))
    }

    /// The captured ranks in a list such as `0-3,7`.
    fn places(&self, name: &str) -> Result<Vec<usize>, Bad> {
        let (ranks, mut places) = (self.index.ranks(), std::collections::BTreeSet::new());
        for part in self.get::<String>(name)?.split(',').filter(|part| !part.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
            let (first, last) = range.ok_or_else(|| Bad(format!("write `{name}` as in 0-3,7")))?;
            places.extend(
                ranks.partition_point(|it| it.rank < first)..ranks.partition_point(|it| it.rank <= last),
            );
        }
        Ok(places.into_iter().collect())
    }
}
