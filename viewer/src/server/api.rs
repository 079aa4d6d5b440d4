//! What the page asks for. `web/src/data/served.ts` is the other side.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::html::{fit_all, packet};
use crate::index::{Index, Request, Wanted};

/// More than fit on any screen.
const MAX_RANKS: usize = 512;
const MAX_BUCKETS: i64 = 16_384;
/// More arrows than this to one rank would hide what is behind them.
const MAX_MESSAGES: usize = 400;
const MAX_THREADS: usize = 8;
/// Of the name of what was found.
const MAX_CHARACTERS: usize = 200;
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

pub fn routes() -> Router<Arc<Index>> {
    Router::new()
        .route("/chunks", endpoint(chunks))
        .route("/totals", endpoint(totals))
        .route("/names", endpoint(names))
        .route("/find", endpoint(find))
        .route("/path", endpoint(path))
        .route("/alive", get(""))
}

/// An answer reads files and computes, so it is made on a thread that may block.
fn endpoint<Q: DeserializeOwned + Send + 'static>(
    answer: fn(&Index, Q) -> Result<Vec<u8>>,
) -> MethodRouter<Arc<Index>> {
    get(move |State(index): State<Arc<Index>>, Query(query): Query<Q>| async move {
        let packet = tokio::task::spawn_blocking(move || answer(&index, query)).await;
        packet.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| {
            let status =
                if error.is::<Bad>() { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
            (status, format!("{error:#}\n"))
        })
    })
}

#[derive(Deserialize)]
struct Chunks {
    from: i64,
    to: i64,
    buckets: i64,
    open: String,
    closed: String,
}

fn chunks(index: &Index, query: Chunks) -> Result<Vec<u8>> {
    let (from, to) = window(query.from, query.to)?;
    let (open, closed) = (places(index, &query.open)?, places(index, &query.closed)?);
    ensure!(
        open.len() + closed.len() <= MAX_RANKS && (1..=MAX_BUCKETS).contains(&query.buckets),
        Bad(format!("ask for at most {MAX_RANKS} ranks, in 1 to {MAX_BUCKETS} buckets"))
    );
    let resolution = (to - from) / query.buckets;
    let request = |is_summary| {
        move |place| Request { place, from, to, resolution, is_summary, most_messages: MAX_MESSAGES }
    };
    let requests =
        Vec::from_iter(open.into_iter().map(request(false)).chain(closed.into_iter().map(request(true))));
    let chunks: Vec<_> =
        requests.into_par_iter().map(|request| index.chunk(request)).collect::<Result<_>>()?;
    packet(index, Value::Null, &[], &chunks)
}

#[derive(Deserialize)]
struct Totals {
    from: i64,
    to: i64,
    ranks: String,
}

fn totals(index: &Index, query: Totals) -> Result<Vec<u8>> {
    let (from, to) = window(query.from, query.to)?;
    let places = places(index, &query.ranks)?;
    let totals = apart(|| index.totals(&places, from, to))?;
    packet(index, Value::Null, &totals, &[])
}

#[derive(Deserialize)]
struct Names {}

fn names(index: &Index, _: Names) -> Result<Vec<u8>> {
    let (names, ranks) = index.names();
    packet(index, ranks.into(), &names, &[])
}

#[derive(Deserialize)]
struct Find {
    ranks: String,
    text: Option<String>,
    launch: Option<u64>,
    work: Option<u64>,
    start: i64,
    rank: i64,
    lane: i64,
    backward: bool,
}

fn find(index: &Index, query: Find) -> Result<Vec<u8>> {
    let wanted =
        query.text.map(Wanted::Name).or(query.launch.map(Wanted::Launch)).or(query.work.map(Wanted::Work));
    let wanted = wanted.ok_or_else(|| Bad("give `text`, `launch` or `work`".into()))?;
    let (places, from) =
        (places(index, &query.ranks)?, (query.start.clamp(-MAX_TIME, MAX_TIME), query.rank, query.lane));
    let mut found = serde_json::to_value(apart(|| index.find(&places, &wanted, from, query.backward))?)?;
    fit_all(&mut found, MAX_CHARACTERS);
    packet(index, found, &[], &[])
}

#[derive(Deserialize)]
struct Path {
    from: i64,
    to: i64,
}

fn path(index: &Index, query: Path) -> Result<Vec<u8>> {
    let (from, to) = window(query.from, query.to)?;
    packet(index, index.holder_of_path(from, to)?.into(), &[], &[])
}

/// For work that may read every event of the run. On the shared threads, no chunk would be made meanwhile.
fn apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    rayon::ThreadPoolBuilder::new()
        .num_threads(rayon::current_num_threads().min(MAX_THREADS))
        .build()?
        .install(work)
}

fn window(from: i64, to: i64) -> Result<(i64, i64)> {
    ensure!(from <= to, Bad("`from` is later than `to`".into()));
    Ok((from.clamp(-MAX_TIME, MAX_TIME), to.clamp(-MAX_TIME, MAX_TIME)))
}

/// The captured ranks in a list such as `0-3,7`.
fn places(index: &Index, list: &str) -> Result<Vec<usize>> {
    let (ranks, mut places) = (index.ranks(), BTreeSet::new());
    for part in list.split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
        let (first, last) = range.ok_or_else(|| Bad("write a list of ranks as in 0-3,7".into()))?;
        places.extend(
            ranks.partition_point(|rank| rank.rank < first)..ranks.partition_point(|rank| rank.rank <= last),
        );
    }
    Ok(places.into_iter().collect())
}
