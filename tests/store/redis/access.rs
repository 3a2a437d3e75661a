//! Passwords, ACLs and TLS.

use dapr_cache_aside::store::{Ended, StoreError};

use super::*;

/// The rule that docs/redis.md gives.
const LEAST_RIGHTS: &str = "~app||* ~||cache-aside||* +eval +evalsha +ping +select +time +type +get \
    +set +del +hget +hmget +hset +hdel +pttl +pexpire +persist +scan +info +wait +client|tracking \
    +client|caching +asking +cluster|slots +cluster|nodes";

fn user(redis: &Redis, rules: &str) -> Fixture {
    let words = ["ACL", "SETUSER", "cache", "reset", "on", ">secret"];
    redis.run(&Vec::from_iter(words.into_iter().chain(rules.split(' '))));
    pod(with(redis.metadata(), &[("redisUsername", "cache"), ("redisPassword", "secret")]))
}

async fn complaint(pod: &Fixture) -> String {
    match pod.store.write(set(KEY, "v")).await {
        Err(StoreError::Unavailable(message)) => message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_documented_rights_are_enough() {
    let redis = Redis::start();
    let _replica = Redis::replica_of(redis.port());
    let pod = user(&redis, LEAST_RIGHTS);
    let tags = pod.tags(&["t"]);
    pod.load(tagged(KEY, &tags), fill("loaded")).await;
    warm(&pod, KEY, "loaded").await;
    pod.invalidate(&tags[0]).await;
    let is_confirmed = async || pod.store.write(strong(set(KEY, "v"))).await.is_ok();
    eventually("the replica acknowledges", is_confirmed).await;
    assert_eq!(pod.store.delete_matching("app||", &|_| true).await, Ok(1));
}

#[tokio::test]
async fn a_denied_command_is_named_before_anything_is_written() {
    let redis = Redis::start();
    for command in ["PEXPIRE", "HDEL", "TIME", "EVAL", "EVALSHA"] {
        let message = complaint(&user(&redis, &format!("~* +@all -{command}"))).await;
        assert!(message.contains(&format!("refuses {command} ")), "{message}");
    }
    let message = complaint(&user(&redis, "~app||* +@all")).await;
    assert!(message.contains("||cache-aside||*"), "{message}");
    assert_eq!(redis.query::<u64>(&["DBSIZE"]), 0);
}

#[tokio::test]
async fn a_denied_key_is_refused_without_being_named() {
    let redis = Redis::start();
    let outcome = user(&redis, LEAST_RIGHTS).store.write(set("private", "v")).await;
    assert!(matches!(outcome, Err(StoreError::Refused(message)) if !message.contains("private")));
}

#[tokio::test]
async fn without_tracking_nothing_is_copied_and_waiters_still_wake() {
    let redis = Redis::start();
    let holder = pod(redis.metadata());
    for denied in ["client|tracking", "client|caching"] {
        let pod = user(&redis, &format!("~* +@all -{denied}"));
        let permit = holder.permit(forced(KEY)).await;
        let etag = pod.get(KEY).await.map(|entry| entry.etag.clone());
        let refresh = dapr_cache_aside::store::Claim { replaces: etag.as_deref(), ..claim(KEY) };
        let wait = pod.wait(refresh).await;
        let (end, _) = tokio::join!(ended(wait), stores(permit, denied));
        assert_eq!((end, pod.text(KEY).await.as_deref()), (Ended::Gone, Some(denied)));
        assert!(pod.store.peek(KEY).is_none());
    }
}

#[tokio::test]
async fn a_password_is_used_and_never_repeated() {
    for config in ["", "rename-command HELLO \"\""] {
        let redis = Redis::with_config(&format!("requirepass secret-1\n{config}"));
        let with_password = |password| pod(with(redis.metadata(), &[("redisPassword", password)]));
        with_password("secret-1").write(set(KEY, "v")).await;
        for (wrong, code) in [("secret-2", "WRONGPASS"), ("", "NOAUTH")] {
            let message = complaint(&with_password(wrong)).await;
            assert!(message.contains(code) && !message.contains("secret"), "{message}");
        }
    }
}

#[tokio::test]
async fn a_sentinel_has_a_login_of_its_own() {
    let servers = Sentinel::start();
    servers.sentinel.run(&["ACL", "SETUSER", "watcher", "on", ">secret", "+@all"]);
    let with_password = |password| {
        let login = [("sentinelUsername", "watcher"), ("sentinelPassword", password)];
        pod(with(servers.metadata(), &login))
    };
    with_password("secret").write(set(KEY, "v")).await;
    assert!(complaint(&with_password("wrong")).await.contains("WRONGPASS"));
    let misnamed = pod(with(servers.metadata(), &[("sentinelMasterName", "other")]));
    assert!(complaint(&misnamed).await.contains("sentinelMasterName"));
}

#[tokio::test]
async fn tls_verifies_the_server_unless_told_not_to() {
    let redis = TlsRedis::start();
    let stranger = rcgen::generate_simple_self_signed(["a".into()]).unwrap().cert.pem();
    let other_name = redis.host().replace("127.0.0.1", "localhost");
    for change in [("caCert", stranger.as_str()), ("caCert", ""), ("redisHost", &other_name)] {
        let message = complaint(&pod(with(redis.metadata(), &[change]))).await;
        assert!(message.contains("certificate"), "{message}");
        let trusting = with(redis.metadata(), &[change, ("insecureSkipTLSVerify", "true")]);
        pod(trusting).write(set(KEY, "v")).await;
    }
    complaint(&pod(with(redis.metadata(), &[("clientCert", ""), ("clientKey", "")]))).await;
}
