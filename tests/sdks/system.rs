//! The apps of examples/README.md, each with its own sidecar, on one Redis.

use std::{fs, process::Command};

use http::Method;
use serde_json::json;

use crate::{
    examples::{example, python},
    support::{
        daprd::{Daprd, Plan},
        pod::{PATIENT, Pod, Setup, send},
        program::Program,
        redis::{Redis, free_port},
    },
};

/// A sidecar with the cache beside it.
pub struct CachingApp {
    pub daprd: Daprd,
    _pod: Pod,
}

impl CachingApp {
    async fn start(plan: Plan, pod: Setup) -> Self {
        let pod = pod.start().await;
        Self { daprd: plan.beside(&pod).start().await, _pod: pod }
    }

    pub fn run(&self, command: Command) -> Program {
        Program::start(command, self.daprd.http_port(), self.daprd.grpc_port())
    }
}

pub struct System {
    pub shop: CachingApp,
    customers: Program,
    pub customers_sidecar: Daprd,
    /// Only hands out sidecars that can reach the others.
    network: Plan,
    redis: Redis,
}

impl System {
    /// Starts the customers service and the shop's cache. `None` if there is no daprd.
    pub async fn start() -> Option<Self> {
        let (network, redis) = (Plan::new("network")?, Redis::start());

        let (plan, port) = (sidecar(&network, "customers", &redis), free_port());
        let mut service = python("services/customers.py");
        service.env("APP_PORT", port.to_string());
        let customers = Program::start(service, plan.http_port(), plan.grpc_port());
        let customers_sidecar = plan.app_port(port).start().await;

        let plan = sidecar(&network, "shop", &redis);
        let pod = plan.pod().args(["--tasks", example("tasks").to_str().unwrap()]);
        let shop = CachingApp::start(plan, pod).await;
        Some(Self { shop, customers, customers_sidecar, network, redis })
    }

    /// Its cache has no tasks. Returns once it has subscribed.
    pub async fn start_invalidator(&self) -> (Program, CachingApp) {
        let plan = sidecar(&self.network, "invalidator", &self.redis);
        let pod = plan.pod();
        let app = CachingApp::start(plan, pod).await;
        let mut invalidator = app.run(python("services/invalidator.py"));
        invalidator.until_logged("subscribed").await;
        (invalidator, app)
    }

    pub async fn rename(&self, id: &str, name: &str) {
        let path = format!("/v1.0/invoke/customers/method/customers/{id}");
        let request = self.shop.daprd.request(Method::PUT, &path);
        let reply = send(request.body(json!({"name": name}).to_string())).await;
        assert_eq!(reply.status, 200, "{}", reply.text);
    }

    /// By the service's own access log, which it writes before it answers.
    pub fn source_calls(&self) -> usize {
        self.customers.log().matches("\"GET /customers/").count()
    }
}

/// With the Components in examples/resources, pointed at the test's Redis.
fn sidecar(network: &Plan, app_id: &str, redis: &Redis) -> Plan {
    ["cache", "events"].into_iter().fold(network.peer(app_id), |plan, name| {
        let text = fs::read_to_string(example(&format!("resources/{name}.yaml"))).unwrap();
        assert!(text.contains("localhost:6379"));
        let (host, (setting, value)) = (redis.host(), PATIENT);
        let patient = format!("{host}\n    - {{name: {setting}, value: {value}}}");
        plan.resource(
            name,
            text.replace("localhost:6379", if name == "cache" { &patient } else { &host }),
        )
    })
}
