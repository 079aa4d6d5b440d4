//! Clocks that drift and wander, over networks that lose packets and are slower one way.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::{NodeTime, WallAnchor};

const SECOND: f64 = 1e9;

struct Crystal {
    offset_ns: f64,
    drift: f64,
    /// The drift swings by this much, over a period of a minute or so.
    swing: f64,
    wall_error_ns: f64,
}

impl Crystal {
    fn read(&self, time_ns: f64) -> NodeTime {
        let swung = self.swing * 10.0 * SECOND * (time_ns / (10.0 * SECOND)).sin();
        NodeTime((self.offset_ns + time_ns * (1.0 + self.drift) + swung) as i64)
    }
}

struct Cluster {
    random: StdRng,
    crystals: Vec<Crystal>,
    length_ns: f64,
    evidence: Evidence,
    /// Sender, its reading, receiver, its reading.
    sent: Vec<(usize, NodeTime, usize, NodeTime)>,
}

impl Cluster {
    /// Node 0 is the reference. The others are 50 ppm fast or slow against it.
    fn new(seed: u64, nodes: usize, seconds: f64) -> Cluster {
        let mut random = StdRng::seed_from_u64(seed);
        let crystals = (0..nodes).map(|node| Crystal {
            offset_ns: random.random_range(1e3..2e4) * SECOND,
            drift: [0.0, 50e-6, -50e-6][if node == 0 { 0 } else { 1 + node % 2 }],
            swing: random.random_range(-0.3e-6..0.3e-6),
            wall_error_ns: random.random_range(-25e6..25e6),
        });
        let crystals = crystals.collect();
        Cluster {
            random,
            crystals,
            length_ns: seconds * SECOND,
            evidence: Evidence::default(),
            sent: Vec::new(),
        }
    }

    fn send(&mut self, from: usize, to: usize, time_ns: f64, latency_ns: f64) {
        let (sent, received) =
            (self.crystals[from].read(time_ns), self.crystals[to].read(time_ns + latency_ns));
        self.evidence.observe(from, sent, to, received);
        self.sent.push((from, sent, to, received));
    }

    fn noise(&mut self, mean_ns: f64) -> f64 {
        -mean_ns * self.random.random_range(1e-9..1.0f64).ln()
    }

    /// Round trips of 100 µs, of which 85 are on the way out. A third are lost, and all for a while.
    fn ping(mut self, parent: impl Fn(usize) -> usize) -> Cluster {
        for node in 1..self.crystals.len() {
            for burst in 0..=(self.length_ns / 0.25e9) as usize {
                let time_ns = burst as f64 * 0.25e9;
                if self.random.random_bool(2.0 / 3.0) && !(8.0 * SECOND..11.0 * SECOND).contains(&time_ns) {
                    let (out, back) = (85e3 + self.noise(10e3), 15e3 + self.noise(10e3));
                    self.send(node, parent(node), time_ns, out);
                    self.send(parent(node), node, time_ns + out, back);
                }
            }
        }
        self
    }

    /// Messages that take 1 µs at best, and often wait for a late receiver.
    fn talk(mut self, count: usize, pair: impl Fn(&mut StdRng) -> (usize, usize)) -> Cluster {
        for _ in 0..count {
            let ((from, to), time_ns) =
                (pair(&mut self.random), self.random.random_range(0.0..self.length_ns - 1e7));
            let mean_ns = if self.random.random_bool(0.5) { 200.0 } else { 300e3 };
            let latency_ns = 1e3 + self.noise(mean_ns);
            self.send(from, to, time_ns, latency_ns);
        }
        self
    }

    /// Fits as the merge does.
    fn fit(&self) -> Result<Vec<ClockModel>, Contradiction> {
        let span = |crystal: &Crystal| NodeSpan {
            wall: WallAnchor { raw: crystal.read(0.0), wall_ns: (1.7e18 + crystal.wall_error_ns) as i64 },
            used: Some((crystal.read(0.0), crystal.read(self.length_ns))),
        };
        let spans: Vec<NodeSpan> = self.crystals.iter().map(span).collect();
        let (mut models, mut broken) = (fit(&spans, 0, &[&self.evidence])?, Evidence::in_detail());
        for _ in 0..MAX_REFITS {
            self.backward(&models).for_each(|&(from, sent, to, got)| broken.observe(from, sent, to, got));
            models = fit(&spans, 0, &[&self.evidence, &broken])?;
        }
        Ok(models)
    }

    fn backward(&self, models: &[ClockModel]) -> impl Iterator<Item = &(usize, NodeTime, usize, NodeTime)> {
        self.sent.iter().filter(|&&(from, sent, to, got)| models[to].align(got) < models[from].align(sent))
    }

    /// Checks that the truth never leaves the bound and nothing runs backward. Returns the widest bound.
    fn check(&self) -> i64 {
        let models = self.fit().unwrap();
        assert_eq!(self.backward(&models).count(), 0);
        let mut widest = 0;
        for (node, (crystal, model)) in self.crystals.iter().zip(&models).enumerate() {
            for step in 0..=997 {
                let time_ns = self.length_ns * f64::from(step) / 997.0;
                let reading = crystal.read(time_ns);
                let error = model.align(reading).0 - self.crystals[0].read(time_ns).0;
                let bound = model.bound_ns(reading, reading).unwrap();
                assert!(
                    error.abs() <= bound,
                    "node {node} at {time_ns} ns is off by {error}, beyond {bound}"
                );
                widest = widest.max(bound);
            }
        }
        widest
    }
}

fn any_two(nodes: usize) -> impl Fn(&mut StdRng) -> (usize, usize) {
    move |random| (random.random_range(0..nodes), random.random_range(0..nodes))
}

#[test]
fn messages_tighten_what_lossy_lopsided_pings_leave_open() {
    for seed in 0..8 {
        let widest = Cluster::new(seed, 4, 20.0).ping(|_| 0).talk(20_000, any_two(4)).check();
        assert!(widest < 3_000, "seed {seed}: {widest} ns, with messages of 1 µs");
    }
}

#[test]
fn a_few_messages_between_the_knots_do_not_run_backward() {
    for seed in 0..40 {
        Cluster::new(seed, 6, 20.0).ping(|_| 0).talk(10 * seed as usize, any_two(6)).check();
    }
}

#[test]
fn pings_alone_are_bounded_by_their_round_trip_at_each_level_of_a_tree() {
    let widest = Cluster::new(1, 15, 20.0).ping(|node| (node - 1) / 2).check();
    assert!((3 * 50_000..3 * 100_000).contains(&widest), "{widest} ns over three levels");
}

#[test]
fn among_4096_nodes_no_agent_has_many_peers_and_every_bound_holds() {
    let cluster = Cluster::new(5, 4096, 15.0).ping(|node| ping_parent(node as u32).unwrap() as usize);
    let mut peers = vec![BTreeSet::new(); 4096];
    cluster.sent.iter().for_each(|&(from, _, to, _)| peers[from].extend([to]));
    let (most, widest) = (peers.iter().map(BTreeSet::len).max().unwrap(), cluster.check());
    println!(
        "4,096 nodes: at most {most} peers an agent, and no error beyond its bound of up to {widest} ns"
    );
    assert!(most <= 64 && widest < 3 * 100_000, "three levels, with round trips of 100 µs");
}

#[test]
fn a_one_way_ring_aligns_clocks_with_no_pings() {
    let next =
        |random: &mut StdRng| Some(random.random_range(0..16)).map(|from| (from, (from + 1) % 16)).unwrap();
    Cluster::new(2, 16, 10.0).talk(50_000, next).check();
}

#[test]
fn a_pipeline_has_no_bound_yet_no_message_runs_backward() {
    for seed in 0..8 {
        let next =
            |random: &mut StdRng| Some(random.random_range(0..3)).map(|from| (from, from + 1)).unwrap();
        let cluster = Cluster::new(seed, 4, 5.0).talk(5_000, next);
        let models = cluster.fit().unwrap();
        assert_eq!(cluster.backward(&models).count(), 0);
        assert!(models[1..].iter().all(|model| model.knots().iter().all(|knot| knot.bound_ns.is_none())));
    }
}

#[test]
fn with_no_evidence_a_node_goes_by_its_wall_clock() {
    let cluster = Cluster::new(3, 2, 1.0);
    let [reference, other] = &cluster.crystals[..] else { unreachable!() };
    let error = cluster.fit().unwrap()[1].align(other.read(0.0)).0 - reference.read(0.0).0;
    assert!((error as f64 - (other.wall_error_ns - reference.wall_error_ns)).abs() < 1e3);
}

#[test]
fn a_message_from_the_future_is_a_contradiction() {
    let mut cluster = Cluster::new(4, 3, 5.0).ping(|_| 0);
    cluster.send(1, 2, 2.0 * SECOND, -5e6);
    assert_eq!(cluster.fit(), Err(Contradiction));
}
