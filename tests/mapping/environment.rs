//! Tests that need an environment of their own. Each runs its body in a copy of this program.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Stdio};

use dapr_cache_aside::mapping::ScriptHost;
use futures_util::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    process::Command,
};

use crate::{
    assert_mentions,
    csharp::{compile, map, mapper, process_ends, run},
};

const IN_COPY: &str = "MAPPING_TEST_COPY";

fn in_copy() -> bool {
    env::var_os(IN_COPY).is_some()
}

fn copy(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("environment::{test}"), "--nocapture"]);
    command.env(IN_COPY, "1").kill_on_drop(true);
    command
}

/// What the copy printed.
async fn passes(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    text
}

#[tokio::test]
async fn a_turkish_machine_changes_nothing_and_settings_come_from_the_environment() {
    if in_copy() {
        let statements = r#"return new object[] {
            "id".ToUpper(), $"{data}", double.Parse("1.5"), new DateTime(2026, 1, 31).ToString("d"),
            GetConfigValue("Shop:Rate"), GetConfigValue<double>("shop:RATE"), ConfigExists("Shop"),
            GetConfigValue("Shop:Absent", "default"), GetConnectionString("Main") };"#;
        let seen = map(&ScriptHost::new(), "2.5", statements).await.unwrap();
        return assert_eq!(seen, r#"["ID","2.5",1.5,"01/31/2026","0.5",0.5,false,"default","db"]"#);
    }
    let mut copy = copy("a_turkish_machine_changes_nothing_and_settings_come_from_the_environment");
    copy.envs([("LANG", "tr_TR.UTF-8"), ("LC_ALL", "tr_TR.UTF-8")]);
    passes(copy.envs([("Shop__Rate", "0.5"), ("CONNECTIONSTRINGS__MAIN", "db")])).await;
}

#[tokio::test]
async fn log_calls_reach_the_log_as_one_line_each() {
    if in_copy() {
        tracing_subscriber::fmt().with_ansi(false).init();
        let statements = r#"LogWarning("saw {what}", args: new object[] { data });
                            LogDebug("too fine"); return 0;"#;
        map(&ScriptHost::new(), r#""a\nb""#, statements).await.unwrap();
        return;
    }
    let log = passes(&mut copy("log_calls_reach_the_log_as_one_line_each")).await;
    let line = log.lines().find(|line| line.contains("saw")).unwrap();
    assert_mentions(line, &["WARN", "mapping.csx", r"saw a\nb"]);
    assert!(!log.contains("too fine"));
}

#[tokio::test]
async fn secrets_come_from_the_sidecar() {
    if in_copy() {
        let statements = r#"return GetSecret("vault", data, "password");"#;
        let given = ScriptHost::new().with_sidecar(&env::var("GIVEN_SIDECAR").unwrap());
        assert_eq!(map(&given, r#""a b/c""#, statements).await.unwrap(), r#""given""#);
        let script = mapper(&ScriptHost::new(), statements).await;
        assert_eq!(run(&script, r#""a b/c""#).await.unwrap(), r#""default""#);
        return assert_mentions(run(&script, r#""other""#).await.unwrap_err(), &["answered 500"]);
    }
    let (default, given) = (secret_store("default").await, secret_store("given").await);
    let mut copy = copy("secrets_come_from_the_sidecar");
    copy.env_remove("DAPR_HTTP_ENDPOINT").env("DAPR_HTTP_PORT", default.to_string());
    copy.env("GIVEN_SIDECAR", format!("http://127.0.0.1:{given}/"));
    passes(copy.env("DAPR_API_TOKEN", "token")).await;
}

/// Serves one secret to callers with the token, and returns its port.
async fn secret_store(password: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            let is_expected = head.starts_with("GET /v1.0/secrets/vault/a%20b%2Fc ")
                && head.contains("dapr-api-token: token\r\n");
            let status = if is_expected { 200 } else { 500 };
            let reply = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{{\"password\":\"{password}\"}}"
            );
            socket.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    port
}

#[tokio::test]
async fn the_host_ends_when_its_parent_is_killed() {
    if in_copy() {
        let statements =
            "new Thread(() => Thread.Sleep(-1)).Start(); return Environment.ProcessId;";
        let script = mapper(&ScriptHost::new(), statements).await;
        eprintln!("{}", run(&script, "0").await.unwrap());
        return std::future::pending().await;
    }
    let mut copy = copy("the_host_ends_when_its_parent_is_killed");
    let mut parent = copy.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(parent.stderr.take().unwrap()).lines();
    let host = lines.next_line().await.unwrap().unwrap();
    assert!(fs::exists(format!("/proc/{host}/stat")).unwrap(), "{host}");
    parent.kill().await.unwrap();
    process_ends(&host).await;
}

#[tokio::test]
async fn racing_processes_build_one_host_which_then_serves_as_a_prebuilt_one() {
    if in_copy() {
        return assert_eq!(map(&ScriptHost::new(), "1", "return data + 1;").await.unwrap(), "2");
    }
    let copy = || copy("racing_processes_build_one_host_which_then_serves_as_a_prebuilt_one");
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("Directory.Build.props"), "not a project").unwrap();
    fs::write(home.path().join("global.json"), r#"{"sdk":{"version":"1.0.100"}}"#).unwrap();
    let racer = async || {
        let mut copy = copy();
        copy.env_remove("CACHE_ASIDE_SCRIPT_HOST");
        passes(copy.env("XDG_CACHE_HOME", home.path().join("ön bellek"))).await
    };
    join_all([racer(), racer(), racer()]).await;

    let cache = home.path().join("ön bellek/dapr-cache-aside");
    assert_eq!(fs::metadata(&cache).unwrap().permissions().mode() & 0o777, 0o700);
    let entries = fs::read_dir(&cache).unwrap().map(|entry| entry.unwrap().path());
    let built: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert_eq!(built.len(), 1, "{built:?}");

    let unwritable = home.path().join("global.json/cache");
    passes(copy().env("CACHE_ASIDE_SCRIPT_HOST", &built[0]).env("XDG_CACHE_HOME", unwritable))
        .await;
}

#[tokio::test]
async fn a_host_that_cannot_be_had_is_a_fault_that_says_what_to_do() {
    if in_copy() {
        return println!("{}", compile(&ScriptHost::new(), "").await.unwrap_err());
    }
    let home = tempfile::tempdir().unwrap();
    let copy = || {
        let mut copy = copy("a_host_that_cannot_be_had_is_a_fault_that_says_what_to_do");
        copy.env_remove("CACHE_ASIDE_SCRIPT_HOST").env("XDG_CACHE_HOME", home.path());
        copy
    };
    let said = passes(copy().env("PATH", home.path())).await;
    assert_mentions(said, &["mapping.csx", "need the .NET SDK", "Install"]);

    let said = passes(copy().env("CACHE_ASIDE_SCRIPT_HOST", home.path())).await;
    assert_mentions(said, &["CACHE_ASIDE_SCRIPT_HOST: there is no"]);

    let shared = fs::Permissions::from_mode(0o777);
    fs::set_permissions(home.path().join("dapr-cache-aside"), shared).unwrap();
    assert_mentions(passes(&mut copy()).await, &["another user can write"]);
}
