use std::{pin::pin, time::Duration};

use dapr_cache_aside::mapping::{Role, ScriptHost};
use futures_util::{FutureExt, future::join_all};
use tokio::time::{sleep, timeout};

use crate::{
    assert_mentions,
    csharp::{file, map, mapper, process_ends, run},
};

const PROCESS_ID: &str = "return Environment.ProcessId;";

#[tokio::test]
async fn calls_run_side_by_side_and_each_gets_its_own_answer() {
    // No call returns until 16 have begun.
    let statements = "Interlocked.Increment(ref calls);
                      while (Volatile.Read(ref calls) < 16) Thread.Sleep(1);
                      Console.WriteLine(data); Console.Write(Console.ReadLine()); return data;";
    let script = mapper(&ScriptHost::new(), statements).await;
    let values: Vec<_> = (0..500).map(|n| n.to_string()).collect();
    let answers = join_all(values.iter().map(|value| run(&script, value))).await;
    assert_eq!(answers.into_iter().collect::<Result<Vec<_>, _>>().unwrap(), values);
}

#[tokio::test]
async fn bytes_written_to_standard_output_do_not_reach_the_protocol() {
    let statements = "dynamic raw = Console.OpenStandardOutput();
                      raw.Write(new byte[99999], 0, 99999); return ++calls;";
    let script = mapper(&ScriptHost::new(), statements).await;
    assert_eq!(run(&script, "0").await.unwrap(), "1");
    assert_eq!(run(&script, "0").await.unwrap(), "2");
}

/// Eight calls are held in the host until `crash` ends it.
async fn fails_alone(crash: &str) {
    let statements = format!(
        r#"if (data is string) {{
               while (data == $"{{Environment.ProcessId}}" && Volatile.Read(ref calls) < 8) Thread.Sleep(1);
               {crash}
           }}
           Interlocked.Increment(ref calls);
           while (data == Environment.ProcessId) await Task.Delay(10);
           return "served";"#
    );
    let host = ScriptHost::new();
    let (script, other) = (mapper(&host, &statements).await, mapper(&host, PROCESS_ID).await);
    let first = run(&other, "0").await.unwrap();
    let trigger = format!("\"{first}\"");
    let (culprit, bystanders) =
        tokio::join!(run(&script, &trigger), join_all((0..8).map(|_| run(&script, &first))));
    assert_mentions(culprit.unwrap_err(), &["mapping.csx", "ended its host"]);
    assert_eq!(bystanders, vec![Ok("\"served\"".to_owned()); 8]);

    // A second offence costs other scripts nothing.
    let second = run(&other, "0").await.unwrap();
    assert!(run(&script, &trigger).await.is_err());
    assert_eq!(run(&other, "0").await.unwrap(), second);
    assert_eq!(run(&script, "0").await.unwrap(), "\"served\"");
}

#[tokio::test]
async fn a_script_that_exits_fails_only_its_own_call() {
    fails_alone("Environment.Exit(0);").await;
}

#[tokio::test]
async fn a_stack_overflow_fails_only_its_own_call() {
    fails_alone("long Down(long n) { Span<long> s = stackalloc long[999]; return Down(n) + s[0]; } Down(0);")
        .await;
}

#[tokio::test]
async fn a_script_that_takes_all_memory_fails_only_its_own_call() {
    fails_alone("var all = new List<byte[]>(); while (true) all.Add(new byte[300 << 20]);").await;
}

#[tokio::test]
async fn a_script_that_never_returns_fails_only_its_own_call_and_is_stopped() {
    let host = ScriptHost::new();
    let endless = mapper(&host, "while (true) Thread.Sleep(1);").await;
    let other = mapper(&host, "await Task.Delay(300); return Environment.ProcessId;").await;
    let first = run(&other, "0").await.unwrap();
    let mut stuck = pin!(run(&endless, "0"));
    let outcome = loop {
        if let Some(outcome) = stuck.as_mut().now_or_never() {
            break outcome;
        }
        run(&other, "0").await.unwrap();
    };
    assert_mentions(outcome.unwrap_err(), &["mapping.csx", "time limit of 5 s"]);
    process_ends(&first).await;
    assert_ne!(run(&other, "0").await.unwrap(), first);
}

#[tokio::test]
async fn a_loop_is_stopped_even_if_its_caller_has_left() {
    let statements = "while (data == 1) { } return Environment.ProcessId;";
    let script = mapper(&ScriptHost::new(), statements).await;
    let first = run(&script, "0").await.unwrap();
    assert!(run(&script, "1").now_or_never().is_none());
    process_ends(&first).await;
}

#[tokio::test]
async fn impatient_callers_do_not_keep_the_host_from_starting() {
    let host = ScriptHost::new();
    let (exit, other) = ("Environment.Exit(1); return 0;", mapper(&host, PROCESS_ID).await);
    assert!(map(&host, "0", exit).await.is_err());
    let served = async {
        while timeout(Duration::from_millis(20), run(&other, "0")).await.is_err() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(Duration::from_secs(120), served).await.unwrap();
}

#[tokio::test]
async fn calls_beyond_the_queue_are_refused_at_once() {
    let script = mapper(&ScriptHost::new(), "return data;").await;
    // On this one thread no call can finish before the test yields.
    let mut calls: Vec<_> = (0..5000).map(|_| Box::pin(run(&script, "1"))).collect();
    let refusal = calls.iter_mut().find_map(|call| call.now_or_never());
    assert_mentions(refusal.unwrap().unwrap_err(), &["too many calls"]);
    drop(calls);
    assert_eq!(run(&script, "1").await.unwrap(), "1");
}

#[tokio::test]
async fn the_same_text_is_one_script_until_its_last_user_drops_it() {
    let code = "static int calls; async Task<ScriptResponse> OutputHandler(ScriptContext c) =>
                new() { Data = ++calls / c.Body.data };";
    let host = ScriptHost::new();
    let compile = async |name| host.compile(file(name, code), vec![], Role::Mapping).await.unwrap();
    let (a, b) = tokio::join!(compile("a.csx"), compile("b.csx"));
    assert_eq!(run(&a, "1").await.unwrap(), "1");
    drop(a);
    assert_eq!(run(&b, "1").await.unwrap(), "2");
    assert_mentions(run(&b, "0").await.unwrap_err(), &["b.csx: line", "DivideByZero"]);
    drop(b);
    assert_eq!(run(&compile("c.csx").await, "1").await.unwrap(), "1");
}

#[tokio::test]
async fn endless_reloads_do_not_pile_up_in_one_process() {
    let host = ScriptHost::new();
    let kept = mapper(&host, PROCESS_ID).await;
    let first = run(&kept, "0").await.unwrap();
    for n in 0..33 {
        assert_eq!(map(&host, "0", &format!("return {n};")).await.unwrap(), n.to_string());
    }
    process_ends(&first).await;

    let second = run(&kept, "0").await.unwrap();
    drop((host, kept));
    process_ends(&second).await;
}
