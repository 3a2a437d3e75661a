//! The real binary, in a folder and on ports of its own.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use dapr::dapr::proto::runtime::v1::dapr_client::DaprClient;
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use super::wait::{DEADLINE, until, until_some};

pub const BINARY: &str = env!("CARGO_BIN_EXE_dapr-cache-aside");

/// The store of a task that names none.
pub const STORE: &str = "vnext-state";

/// The binary, with none of the test's own settings in its environment.
pub fn command() -> Command {
    command_of(BINARY)
}

pub fn command_of(program: &str) -> Command {
    let mut command = Command::new(program);
    let is_setting = |name: &str| {
        let prefixes = ["DAPR_", "CACHE_ASIDE_", "APP_API_TOKEN", "OTEL_", "RUST_LOG", "NAMESPACE"];
        prefixes.iter().any(|prefix| name.starts_with(prefix))
            || name.to_lowercase().ends_with("_proxy")
    };
    for (name, _) in std::env::vars().filter(|(name, _)| is_setting(name)) {
        command.env_remove(name);
    }
    command
}

pub fn http_client() -> reqwest::Client {
    #[expect(deprecated, reason = "the product's own choice of provider")]
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(DEADLINE).build().unwrap()
}

pub fn task(key: &str, task_type: &str, config: Value) -> Value {
    json!({"key": key, "attributes": {"type": task_type, "config": config}})
}

/// A Cache-Aside task with `config`, whose source is a GET of `url`.
pub fn http_task(key: &str, url: &str, mut config: Value) -> Value {
    config["sourceTask"] = json!({"type": "Http", "config": {"url": url}});
    task(key, "CacheAside", config)
}

/// The task `customer`, which claims `custom:c:<id>` and has `more` in its config.
pub fn customer_task(url: &str, mut more: Value) -> Value {
    more["keyPattern"] = json!("c:{id}");
    http_task("customer", url, more)
}

/// A setting under which a busy machine does not look like a sick store.
pub const PATIENT: (&str, &str) = ("cacheTimeout", "4s");

/// A Component resource. JSON is YAML too.
pub fn component(
    name: &str,
    component_type: &str,
    metadata: &[(impl AsRef<str>, impl AsRef<str>)],
) -> Value {
    let items = metadata
        .iter()
        .map(|(name, value)| json!({"name": name.as_ref(), "value": value.as_ref()}));
    json!({
        "apiVersion": "dapr.io/v1alpha1",
        "kind": "Component",
        "metadata": {"name": name},
        "spec": {"type": component_type, "version": "v1", "metadata": items.collect::<Value>()},
    })
}

/// Where an app sends its Dapr calls.
#[derive(Debug, Clone, Copy)]
pub enum Way {
    Sidecar,
    Proxy,
}

/// How to start a pod.
pub struct Setup {
    program: String,
    folder: TempDir,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Setup {
    /// The task API alone.
    pub fn standalone() -> Self {
        Self::empty().args(["--standalone"])
    }

    /// Both APIs, beside a sidecar on these ports.
    pub fn beside(http_port: u16, grpc_port: u16) -> Self {
        let setup = Self::empty();
        let sockets = setup.path("sockets").display().to_string();
        setup
            .args(["--socket-folder", &sockets])
            .env("CACHE_ASIDE_SHUTDOWN_GRACE", "10min")
            .env("DAPR_HTTP_PORT", http_port)
            .env("DAPR_GRPC_PORT", grpc_port)
    }

    /// Both APIs, with no sidecar: nothing can listen on port 0.
    pub fn without_sidecar() -> Self {
        Self::beside(0, 0)
    }

    fn empty() -> Self {
        let setup = Self {
            program: BINARY.to_owned(),
            folder: TempDir::new().unwrap(),
            args: Vec::new(),
            env: Vec::new(),
        };
        setup.args(["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"])
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn with_proxy(self) -> Self {
        self.with_proxy_at(0)
    }

    /// On a port that stays the same after a restart.
    pub fn with_proxy_at(self, port: u16) -> Self {
        self.args(["--proxy-listen", &format!("127.0.0.1:{port}")])
    }

    /// Runs another build of the binary.
    pub fn program(self, program: String) -> Self {
        Self { program, ..self }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    /// Writes a file. The folders `tasks` and `resources` are passed to the binary if they exist.
    pub fn file(self, relative: &str, content: impl AsRef<[u8]>) -> Self {
        write_file(&self.path(relative), content);
        self
    }

    /// Writes `tasks/<key>.json`, or `tasks/<key>.<version>.json`.
    pub fn task(self, task: Value) -> Self {
        let name: Vec<_> = ["key", "version"].iter().filter_map(|it| task[it].as_str()).collect();
        self.file(&format!("tasks/{}.json", name.join(".")), task.to_string())
    }

    /// Gives a standalone pod a `state.cache-aside` Component.
    pub fn store(self, name: &str, metadata: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        self.file(
            &format!("resources/{name}.yaml"),
            component(name, "state.cache-aside", metadata).to_string(),
        )
    }

    pub fn command(&self) -> Command {
        let mut command = command_of(&self.program);
        command.args(&self.args).envs(self.env.iter().cloned());
        for (flag, folder) in [("--tasks", "tasks"), ("--resources-path", "resources")] {
            if self.path(folder).exists() {
                command.args([OsStr::new(flag), self.path(folder).as_os_str()]);
            }
        }
        command
    }

    /// Returns once the tasks have loaded, with or without faults.
    pub async fn start(self) -> Pod {
        let pod = self.start_listening().await;
        pod.until_logged("loaded the tasks").await;
        pod
    }

    pub async fn start_listening(self) -> Pod {
        let process = Process::listening(self.command()).await;
        Pod { process, client: http_client(), setup: self }
    }
}

/// Replaces a file in one step.
pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    let staged = tempfile::NamedTempFile::new_in(folder).unwrap();
    fs::write(&staged, content).unwrap();
    staged.persist(path).unwrap();
}

struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    tasks: String,
    proxy: Option<String>,
    admin: String,
}

impl Process {
    async fn listening(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, log) = (child.stderr.take().unwrap(), Arc::new(Mutex::new(String::new())));
        let mut process = Self {
            child,
            log: log.clone(),
            tasks: String::new(),
            proxy: None,
            admin: String::new(),
        };
        std::thread::spawn(move || {
            for line in BufReader::new(stderr).lines().map_while(Result::ok) {
                log.lock().extend([&line, "\n"]);
            }
        });
        let announcement = until_some("the pod listens", async || {
            let log = process.log.lock();
            assert!(!log.contains("error: "), "the pod did not start");
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["message"] == "listening")
        })
        .await;
        process.tasks = announcement["tasks"].as_str().unwrap().to_owned();
        process.proxy = announcement["proxy"].as_str().map(str::to_owned);
        process.admin = announcement["admin"].as_str().unwrap().to_owned();
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("The pod's log:\n{:.20000}", self.log.lock());
        }
    }
}

/// Killed when dropped.
pub struct Pod {
    process: Process,
    client: reqwest::Client,
    setup: Setup,
}

impl Pod {
    pub fn path(&self, relative: &str) -> PathBuf {
        self.setup.path(relative)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("sockets/cache-aside.sock")
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// `field` is one of Linux's, such as `VmRSS`.
    pub fn mebibytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// The task API's `host:port`.
    pub fn address(&self) -> &str {
        &self.process.tasks
    }

    /// What an app sets `DAPR_HTTP_ENDPOINT` and `DAPR_GRPC_ENDPOINT` to.
    pub fn proxy_endpoint(&self) -> String {
        format!("http://{}", self.process.proxy.as_ref().expect("the pod has no proxy"))
    }

    /// All that has to change in an app for it to take this way.
    pub fn variables_for(&self, way: Way) -> Vec<(&'static str, String)> {
        let names = ["DAPR_HTTP_ENDPOINT", "DAPR_GRPC_ENDPOINT"];
        match way {
            Way::Sidecar => Vec::new(),
            Way::Proxy => names.map(|name| (name, self.proxy_endpoint())).into(),
        }
    }

    /// A request for any path of Dapr's HTTP API, at the proxy.
    pub fn proxied(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}{path}", self.proxy_endpoint()))
    }

    /// A client of Dapr's gRPC API, at the proxy.
    pub fn proxied_grpc(&self) -> DaprClient<Channel> {
        DaprClient::new(Endpoint::from_shared(self.proxy_endpoint()).unwrap().connect_lazy())
    }

    pub fn admin_address(&self) -> &str {
        &self.process.admin
    }

    pub fn log(&self) -> String {
        self.process.log.lock().clone()
    }

    pub async fn until_logged(&self, text: &str) {
        until(&format!("the pod logs {text:?}"), async || self.process.log.lock().contains(text))
            .await;
    }

    /// `name` is as `kill` takes it, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        until_some("the pod exits", async || self.process.child.try_wait().unwrap()).await
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.child.kill().ok();
        self.process.child.wait().unwrap();
    }

    /// Kills it if it runs, and starts it again in the same folder, on new ports.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = Process::listening(self.setup.command()).await;
        self.until_logged("loaded the tasks").await;
    }

    /// A request for any path of the task API.
    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.process.tasks))
    }

    /// A read gives the search for its store only a moment before it bypasses it.
    pub async fn until_store_is_found(&self, task: &str) {
        let look = format!("{task}?id=none&cacheOnly=true");
        until("the pod uses its store", async || self.get(&look).await.status == 200).await;
    }

    /// `call` is what follows `/v1/tasks/`. Like `post` and `delete`, it can be spawned.
    pub fn get(&self, call: &str) -> impl Future<Output = Reply> + Send + use<> {
        send(self.request(Method::GET, &format!("/v1/tasks/{call}")))
    }

    pub fn post(&self, call: &str, body: Value) -> impl Future<Output = Reply> + Send + use<> {
        send(self.request(Method::POST, &format!("/v1/tasks/{call}")).body(body.to_string()))
    }

    pub fn delete(&self, call: &str) -> impl Future<Output = Reply> + Send + use<> {
        send(self.request(Method::DELETE, &format!("/v1/tasks/{call}")))
    }

    /// In the store of a task that names none. It must succeed.
    pub async fn invalidate(&self, tag: &str) {
        send(self.request(Method::DELETE, &format!("/v1/stores/{STORE}/tags?tag={tag}")))
            .await
            .data();
    }

    pub async fn admin(&self, path: &str) -> Reply {
        send(self.client.get(format!("http://{}{path}", self.process.admin))).await
    }

    /// The sum of the series whose lines start with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let page = self.admin("/metrics").await.text;
        let series = page.lines().filter(|line| line.starts_with(prefix));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: bytes::Bytes,
    pub text: String,
    /// `null` if the text is not JSON.
    pub json: Value,
}

pub async fn send(request: reqwest::RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let bytes = response.bytes().await.unwrap();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text, bytes }
}

impl Reply {
    /// The `Data` of a success.
    #[track_caller]
    pub fn data(&self) -> &Value {
        assert_eq!(
            (self.status, &self.json["IsSuccess"]),
            (200, &json!(true)),
            "{:.2000}",
            self.text
        );
        &self.json["Data"]
    }

    #[track_caller]
    pub fn outcome(&self) -> &str {
        self.data();
        self.json["Metadata"]["Outcome"].as_str().unwrap()
    }

    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The `ErrorMessage` of a failure with this HTTP status.
    #[track_caller]
    pub fn failure(&self, status: u16) -> &str {
        assert_eq!(
            (self.status, &self.json["IsSuccess"]),
            (status, &json!(false)),
            "{:.2000}",
            self.text
        );
        self.json["ErrorMessage"].as_str().unwrap()
    }
}
