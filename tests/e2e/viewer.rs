//! `report.html` and `rankscope view`, in Chromium and Firefox. The scripts are in `tests/e2e/browser`.

mod comparisons;
#[path = "../../benches/halo/model.rs"]
pub mod halo;
mod on_cpus;
mod on_gpus;
mod over_ssh;

use std::io::{Read, Write};
use std::net::TcpStream;

use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::sketch::{Sketch, barrier, kernel, on, running};
use rankscope_trace::{Kind, Timeline, Track};
use serde_json::{Value, json};

pub use self::on_cpus::read_culprit;
use crate::support::Need::{Program, Tool};
use crate::support::{Lab, Run, Started, eventually, is_met, require};

/// An event as the scripts take it. `lane` is how its row's label begins.
const EVENT: &str = "SELECT rank, name, start_ns, end_ns,
    iif(kind = 'mpi', 'MPI', format('GPU %d stream %d', device, stream)) AS lane FROM events";

/// Opens a real run's `report.html` with the network off, clicks its first finding, and zooms to the
/// late rank's longest event of a kind there. Every card in `cards` must be in the report.
pub fn follow_first_finding(lab: &Lab, run: &Run, kind: &str, cards: &[&str]) {
    if !is_met(Tool("browser")) {
        return;
    }
    let (nth, worst) = first_instance(run);
    let blamed = &run.report["findings"][nth]["ranks"];
    let expected =
        json!({"nth": nth, "blamed": blamed, "worst": worst, "event": longest_within(run, worst, kind)});
    let titles =
        lab.browse("first_finding.js", &[&format!("{}/report.html", run.name), &expected.to_string()]);
    for card in cards {
        assert!(titles.lines().any(|title| title == *card), "no {card} among {titles}");
    }
}

/// The first finding that is about a late rank, and its worst instance. A slow GPU may come before it.
fn first_instance<'a>(run: &'a Run) -> (usize, &'a Value) {
    let instances = run.report["findings"].as_array().unwrap().iter().map(|it| &it["worst"]);
    instances.enumerate().find(|(_, worst)| !worst.is_null()).expect("a finding with an instance")
}

/// The view begins 2.5 times the instance's length before it, and ends a quarter of that length after it.
fn longest_within(run: &Run, worst: &Value, kind: &str) -> Value {
    let [rank, start, end] =
        ["rank", "start_ns", "end_ns"].map(|key| worst[key].as_i64().expect("an instance"));
    let (from, to) = (start - 2 * (end - start), end + (end - start) / 5);
    let query = format!(
        "{EVENT} WHERE rank = {rank} AND kind = '{kind}' AND (start_ns + end_ns) / 2 BETWEEN {from} AND {to}
         ORDER BY end_ns - start_ns DESC LIMIT 1"
    );
    run.sql(&query).remove(0)
}

/// Starts `rankscope view`, and returns it with the address that it prints.
fn serve(lab: &Lab, arguments: &str) -> (Started, String) {
    let server = lab.start(&format!("USER=ada exec rankscope view {arguments}"));
    let address = eventually("the address", || {
        assert!(!server.stderr().contains("error"));
        Some(server.stdout().lines().next()?.strip_prefix("Open ")?.to_owned())
    });
    (server, address)
}

#[test]
fn a_large_run_has_an_overview_in_its_file_and_every_event_on_the_server() {
    require!(Tool("browser"), Program("node"));
    let lab = Lab::local();
    let mut halo = halo::Halo::new(16, 200_000);
    halo.is_sampled = true;
    halo.write(&lab.path("run")).unwrap();
    // The page gets a sixteenth of a size budget, so this run is too large for it and still quick to make.
    let mut manifest: Value = serde_json::from_str(&lab.read("run/run.json")).unwrap();
    manifest["profile"] = json!({"size_budget_bytes": 16 << 20});
    lab.write("run/run.json", &manifest.to_string());
    lab.ok("rankscope merge run");
    let run = lab.run("run");
    assert!(lab.path("run/report.html").metadata().unwrap().len() <= 1 << 20);

    let (straggler, (nth, worst)) = (halo.straggler, first_instance(&run));
    let near = longest_within(&run, worst, "kernel");
    let (from, to) =
        (near["start_ns"].as_i64().unwrap() - 700_000, near["end_ns"].as_i64().unwrap() + 900_000);
    // No finding's instance is about the one rank that is neither late nor among the first to wait. The first
    // three are shown beside a slow GPU.
    let mut shown = run.report["findings"].as_array().unwrap().iter().flat_map(|it| {
        it["worst"]["waiting"].as_array().into_iter().flatten().take(7).chain([&it["worst"]["rank"]])
    });
    let shown: Vec<u64> = shown.by_ref().filter_map(Value::as_u64).collect();
    let other = (3..16).rfind(|rank| !shown.contains(rank)).unwrap();
    let stencils = format!("{EVENT} WHERE kind = 'kernel' AND name LIKE 'stencil%'");
    let longest = run.sql(&format!(
        "WITH s AS MATERIALIZED (SELECT *, row_number() OVER (ORDER BY start_ns, rank) AS n FROM ({stencils}))
         SELECT * FROM s WHERE abs(n - (SELECT n FROM s ORDER BY end_ns - start_ns DESC, n DESC)) <= 1"
    ));
    // Rank 0 is no neighbour of the straggler, so it waits in the sum and not in the exchange.
    let sum = run.sql(
        "SELECT 0 AS rank, start_ns, end_ns, (SELECT min(last_enter_ns) FROM collectives WHERE last_enter_ns > start_ns)
         AS last_enter_ns FROM (SELECT * FROM events WHERE rank = 0 AND name = 'MPI_Allreduce' LIMIT 1 OFFSET 500)",
    );
    let expected = json!({
        "straggler": straggler,
        "nth": nth,
        "near": near,
        "far": run.sql(&format!("{EVENT} WHERE rank = {other} AND name = 'pack_edges' LIMIT 1 OFFSET 234"))[0],
        "longest": longest,
        "sum": sum[0],
        "span": format!("{from}_{to}_{straggler}"),
        "totals": run.sql(&format!(
            "SELECT name, count(*) AS count, sum(min(end_ns, {to}) - max(start_ns, {from})) AS time_ns FROM events
             WHERE rank = {straggler} AND end_ns >= {from} AND start_ns <= {to} GROUP BY name"
        )),
    });
    let (_server, address) = serve(&lab, "run");
    lab.browse("large_run.js", &["run/report.html", &address, &expected.to_string()]);
}

#[test]
fn names_that_look_like_markup_or_terminal_escapes_are_shown_as_text() {
    require!(Tool("browser"), Program("node"));
    let lab = Lab::local();
    let name = "</script><img src=x onerror=alert(1)><!-- \"' \u{1b}[31m\u{202e}@PACKET@";
    let strokes = |late: i64| {
        let range = on(Track::on_thread(Kind::Range, 1), name, 0, late);
        [
            range,
            kernel(name, 7, 0, late),
            running(&[&name.replace([' ', '@'], "")], 0, late),
            barrier(late, 101),
        ]
    };
    let sketch = Timeline::sketch().rank(0, strokes(10)).on_node(name, 0, 0);
    let sketch = sketch.rank(1, strokes(100)).on_node(name, 0, 0);
    sketch.build_at(&lab.path("timeline.db")).unwrap();
    merge(Inputs::default(), &lab.path("empty.db"), &|_, _| ()).unwrap();
    lab.ok("rankscope view timeline.db -o page.html && rankscope view empty.db -o empty.html");
    let shown = name.replace('\u{1b}', r"\u{1b}").replace('\u{202e}', r"\u{202e}");
    lab.browse("names.js", &["page.html", &shown, "empty.html"]);
}

#[test]
fn one_late_rank_among_hundreds_shows_in_every_panel() {
    require!(Tool("browser"), Program("node"));
    let lab = Lab::local();
    let strokes = |work| [running(&["app::physics::solve", "main"], 0, work), barrier(work, 21)];
    let rank = |run: Sketch, rank| run.rank(rank, strokes(if rank == 201 { 20 } else { 2 }));
    (0..300).fold(Timeline::sketch(), rank).build_at(&lab.path("timeline.db")).unwrap();
    lab.ok("rankscope view timeline.db -o page.html");
    lab.browse("panels.js", &["page.html", "201", "300"]);
}

#[test]
fn the_last_of_hundreds_of_ranks_is_reached_and_a_server_that_stops_is_missed() {
    require!(Tool("browser"), Program("node"));
    let (lab, length) = (Lab::without_jobs(), |rank| if rank == 299 { 20 } else { 2 });
    let rank = |run: Sketch, rank| {
        run.rank(
            rank,
            [
                running(&["main"], 0, length(rank)),
                kernel("solve", 7, 0, length(rank)),
                barrier(length(rank), 21),
            ],
        )
    };
    (0..300).fold(Timeline::sketch(), rank).build_at(&lab.path("timeline.db")).unwrap();
    let mut indexer = rankscope_viewer::Indexer::open(&lab.path("timeline.db"), None, None).unwrap();
    let report = rankscope_analysis::analyse_with(&indexer.timeline, None, Default::default(), &mut |span| {
        indexer.spans.add(span)
    });
    let index = indexer.finish(&report.unwrap()).unwrap();
    let whole = rankscope_viewer::html(&index, usize::MAX).unwrap();
    lab.write("part.html", &rankscope_viewer::html(&index, whole.len() + 20_000).unwrap());
    let (server, address) = serve(&lab, "timeline.db");
    lab.browse("many_ranks.js", &["part.html", &address, &server.id().to_string()]);
}

#[test]
fn the_server_answers_only_its_own_user_and_says_how_to_reach_it() {
    let lab = Lab::local();
    halo::Halo::new(2, 0).write(&lab.path("run")).unwrap();
    let (server, address) = serve(&lab, "run");
    let (port, token) = address.strip_prefix("http://localhost:").unwrap().split_once("/?token=").unwrap();
    let directions = server.stdout();
    assert!(directions.contains(&format!("ssh -N -L {port}:127.0.0.1:{port} ada@")), "{directions}");
    assert!(directions.contains(&format!("source port {port}, destination 127.0.0.1:{port}")));
    // The kernel lists a socket's address in hexadecimal, and 0A for one that listens.
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(sockets.contains(&format!(" 0100007F:{:04X} 00000000:0000 0A", port.parse::<u16>().unwrap())));

    let status = |method: &str, target: &str, headers: &str| {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        stream.write_all(format!("{method} {target} HTTP/1.1\r\n{headers}\r\n").as_bytes()).unwrap();
        let mut line = [0; 12];
        stream.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).parse::<u32>().unwrap()
    };
    let (own, page) = (format!("Host: localhost:{port}\r\n"), format!("/?token={token}"));
    let chunks = "/chunks?from=0&to=9000000&buckets=9&open=0&closed=1";
    let find = format!("/find?ranks=0-1&rank=0&lane=0&backward=true&token={token}");
    let wrong = format!("/?token={}", token.chars().rev().collect::<String>());
    for (target, headers, expected) in [
        (&*page, &*own, 200),
        (&page, "Host: 127.0.0.1:9\r\n", 200),
        (&format!("{chunks}&token={token}"), &own, 200),
        (&format!("/names?token={token}"), &own, 200),
        ("/names", &own, 403),
        ("/", &own, 403),
        ("/?token=", &own, 403),
        (&wrong, &own, 403),
        (&page[..page.len() - 1], &own, 403),
        (chunks, &own, 403),
        (&page, "Host: example.com\r\n", 403),
        (&page, "Host: localhost.example.com:80\r\n", 403),
        (&page, "Host: localhost\r\nHost: example.com\r\n", 403),
        (&page, "", 403),
        (&format!("/../timeline.db?token={token}"), &own, 404),
        (&format!("{}&token={token}", chunks.replace("buckets=9", "buckets=0")), &own, 400),
        (&format!("/totals?from=5&to=1&ranks=0&token={token}"), &own, 400),
        (&format!("{find}&start=0"), &own, 400),
        (&format!("{find}&text=%FF&start=0"), &own, 400),
        (&format!("{find}&text=none&start={}", i64::MAX), &own, 200),
    ] {
        assert_eq!(status("GET", target, headers), expected, "{target} with {headers}");
    }
    assert_eq!(status("DELETE", &page, &own), 405);

    for (arguments, reason) in [
        (format!("run --port {port}"), "cannot listen on port"),
        ("run --step 1".into(), "there is no step 1"),
        ("run -o run/timeline.db".into(), "the run's timeline"),
    ] {
        let output = lab.sh(&format!("rankscope view {arguments}"));
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{arguments}");
    }
    let (_other, other_address) = serve(&lab, "run/timeline.db");
    assert!(!other_address.contains(token));
}
