//! A histogram that is cheap enough for the hit path.
//!
//! The Prometheus client's own takes a lock. Here an observation is two atomic additions, to a shard
//! that other threads seldom write, so its cache line stays with one core.

use std::{
    fmt,
    num::NonZero,
    sync::{
        LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread::available_parallelism,
    time::Duration,
};

use crossbeam_utils::CachePadded;
use prometheus_client::encoding::{MetricEncoder, NoLabelSet};

/// With the overflow bucket and the sum, a shard is 128 bytes.
const BOUNDS: usize = 14;
const MOST_SHARDS: usize = 16;

/// The buckets' inclusive upper bounds, in nanoseconds.
pub(super) struct Bounds([u64; BOUNDS]);

impl Bounds {
    pub const fn microseconds(mut bounds: [u64; BOUNDS]) -> Self {
        let mut rest = bounds.as_mut_slice();
        while let [bound, others @ ..] = rest {
            *bound *= 1000;
            rest = others;
        }
        Self(bounds)
    }
}

static SHARDS: LazyLock<usize> =
    LazyLock::new(|| available_parallelism().map_or(1, NonZero::get).min(MOST_SHARDS));
static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SHARD: usize = THREADS_SEEN.fetch_add(1, Relaxed) % *SHARDS;
}

#[derive(Default)]
struct Shard {
    buckets: [AtomicU64; BOUNDS + 1],
    /// Wraps after 584 years of summed latency, which Prometheus reads as a restart.
    nanoseconds: AtomicU64,
}

pub(super) struct Latency {
    bounds: &'static Bounds,
    shards: Box<[CachePadded<Shard>]>,
}

impl Latency {
    pub fn new(bounds: &'static Bounds) -> Self {
        Self { bounds, shards: (0..*SHARDS).map(|_| CachePadded::default()).collect() }
    }

    pub fn observe(&self, took: Duration) {
        let took = u64::try_from(took.as_nanos()).unwrap_or(u64::MAX);
        let bucket = self.bounds.0.iter().take_while(|bound| **bound < took).count();
        if let Some(shard) = self.shards.get(SHARD.with(|shard| *shard))
            && let Some(bucket) = shard.buckets.get(bucket)
        {
            bucket.fetch_add(1, Relaxed);
            shard.nanoseconds.fetch_add(took, Relaxed);
        }
    }

    pub fn count(&self) -> u64 {
        self.buckets().iter().sum()
    }

    fn buckets(&self) -> [u64; BOUNDS + 1] {
        let mut totals = [0; BOUNDS + 1];
        for shard in &self.shards {
            for (total, bucket) in totals.iter_mut().zip(&shard.buckets) {
                *total += bucket.load(Relaxed);
            }
        }
        totals
    }

    pub fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
        let sum = self.shards.iter().map(|shard| seconds(shard.nanoseconds.load(Relaxed))).sum();
        let counts = self.buckets();
        let bounds = self.bounds.0.into_iter().map(seconds).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(counts).collect();
        encoder.encode_histogram::<NoLabelSet>(sum, counts.iter().sum(), &buckets, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static ONE_TO_FOURTEEN: Bounds =
        Bounds::microseconds([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]);

    #[test]
    fn a_bound_belongs_to_its_bucket() {
        let latency = Latency::new(&ONE_TO_FOURTEEN);
        for nanoseconds in [0, 1000, 1001, 14_000, 14_001, u64::MAX] {
            latency.observe(Duration::from_nanos(nanoseconds));
        }
        assert_eq!(latency.buckets(), [2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2]);
    }

    #[test]
    fn threads_that_share_a_shard_lose_no_observation() {
        let latency = Latency::new(&ONE_TO_FOURTEEN);
        std::thread::scope(|scope| {
            for _ in 0..2 * MOST_SHARDS {
                scope.spawn(|| (0..1000).for_each(|_| latency.observe(Duration::ZERO)));
            }
        });
        assert_eq!(latency.count(), 2000 * MOST_SHARDS as u64);
    }
}
