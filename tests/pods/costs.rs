//! What a call costs Redis. `docs/redis.md` states these counts.

use serde_json::json;

use crate::{
    pods,
    support::{pod::Pod, redis::Redis, source::Source},
};

const COMMANDS: [&str; 13] = [
    "type", "hstrlen", "hget", "hmget", "hset", "hdel", "get", "set", "del", "pttl", "pexpire",
    "persist", "time",
];

/// The scripts and the commands, within scripts or not, that one read runs.
async fn cost_of_read(redis: &Redis, pod: &Pod, id: u32) -> (u64, u64) {
    redis.run(&["CONFIG", "RESETSTAT"]);
    pod.get(&format!("customer?id={id}")).await.data();
    (redis.calls("evalsha"), COMMANDS.iter().map(|command| redis.calls(command)).sum())
}

#[tokio::test]
async fn a_miss_takes_two_scripts_a_hit_one_and_a_copy_none() {
    for (tags, costs) in [(json!([]), [(2, 10), (1, 4)]), (json!(["{id}"]), [(5, 18), (1, 5)])] {
        let more = json!({"ttlInSeconds": 600, "cacheTags": tags});
        let (redis, source) = (Redis::start(), Source::start());
        let [pod] = pods(redis.metadata(), &source, more).await;
        // Redis has to be sent each script once.
        cost_of_read(&redis, &pod, 1).await;
        for cost in [costs[0], costs[1], (0, 0)] {
            assert_eq!(cost_of_read(&redis, &pod, 2).await, cost);
        }
        assert_eq!(source.calls(), 2);
    }
}
