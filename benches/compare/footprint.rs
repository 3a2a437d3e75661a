//! Time to start, and memory.

use std::{
    os::unix::net::UnixStream,
    process::Stdio,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    load::{LOAD_CORE, ROUNDS, move_to},
    origin::{KIB, Origin},
    report::{Report, Target},
    support::{
        pod::{self, STORE, Setup},
        redis::Redis,
        state::State,
    },
};

pub async fn start(report: &mut Report) {
    let (origin, redis) = (Origin::quick(), Redis::start());
    let setup = || Setup::without_sidecar().task(origin.task("item", json!({})));
    let until_it_accepts = |_| {
        let (setup, started) = (setup(), Instant::now());
        let mut process = setup.command().stderr(Stdio::null()).spawn().unwrap();
        while UnixStream::connect(setup.path("sockets/cache-aside.sock")).is_err() {
            std::thread::sleep(Duration::from_micros(200));
        }
        let took = started.elapsed();
        process.kill().and_then(|()| process.wait()).unwrap();
        took.as_secs_f64() * 1e3
    };
    report.figure(
        "From start until the socket accepts",
        " ms",
        (0..ROUNDS).map(until_it_accepts),
        Target::AtMost(50.0),
    );

    let pod = setup().start().await;
    State::open(&pod.socket(), STORE, &redis.metadata()).await.get("custom:item:1").await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    report.figure(
        "Resident when idle, on Redis",
        " MiB",
        [pod.mebibytes("VmRSS")],
        Target::AtMost(12.0),
    );
}

pub async fn task_files(report: &mut Report) {
    let origin = Origin::quick();
    let folders = [1000, 100].map(|count| {
        let tasks = (0..count).map(|number| origin.task(&format!("t{number}"), json!({})));
        tasks.fold(Setup::standalone(), Setup::task)
    });
    let check = |folder: &Setup| {
        let started = Instant::now();
        assert!(
            pod::command()
                .arg("check")
                .arg(folder.path("tasks"))
                .output()
                .unwrap()
                .status
                .success()
        );
        started.elapsed().as_secs_f64() * 1e3
    };
    let (many, few): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (check(&folders[0]), check(&folders[1]))).unzip();
    report.ratio("Loading 1,000 task files, against 100", " ms", &many, &few, Target::AtMost(10.0));
}

/// Tiny values, then large ones, then all sizes at once: what one phase frees, the next cannot use.
fn size_of(id: usize) -> usize {
    match id {
        ..150_000 => 40,
        150_000..151_000 => 1000 * KIB,
        _ => 40 << (id % 14),
    }
}

pub async fn memory(report: &mut Report) {
    let (origin, redis) = (
        Origin::start(size_of, Duration::ZERO),
        Redis::with_config("maxmemory 512mb\nmaxmemory-policy allkeys-lru"),
    );
    let stores = [
        ("embedded store", ("inMemory", "true".to_owned())),
        ("local copy", ("redisHost", redis.host())),
    ];
    let task = origin.task("item", json!({"cacheTags": ["{id}"]}));
    let pods =
        join_all(stores.iter().map(|_| Setup::without_sidecar().task(task.clone()).start())).await;
    move_to(LOAD_CORE);
    for ((name, setting), pod) in stores.into_iter().zip(pods) {
        let state = &State::open(&pod.socket(), STORE, &[setting]).await;
        let reader = async |first| {
            for id in (first..170_000).step_by(8).flat_map(|id| [id, id, id % 64]) {
                assert_eq!(
                    state.get(&format!("custom:item:{id}")).await.unwrap().data.len(),
                    size_of(id)
                );
            }
        };
        join_all((0..8).map(reader)).await;
        let bound = Target::AtMost(1.25 * 64.0 + 32.0);
        let title = format!("Resident with a full {name} of 64 MiB");
        report.figure(&title, " MiB", [pod.mebibytes("VmRSS")], bound);
        report.figure("The same, at its peak", " MiB", [pod.mebibytes("VmHWM")], bound);
    }
}
