//! Stands in for daprd, so that tests run without one and can hold or fail its calls.
//!
//! Its gRPC API serves state, from stores of its own or from a pod's state door. Its HTTP API is a
//! [`Source`], which sees an invocation as `/v1.0/invoke/<app>/method/<path>`. Codes and messages
//! are those that `tests/daprd` sees from the real one.

mod native;
mod pluggable;

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use dapr::dapr::proto::{common::v1::StateItem, runtime::v1 as api};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;

pub use self::native::Record;
use self::{native::Native, pluggable::Pluggable};
use super::{
    pod::{Pod, Setup},
    source::Source,
    state::State,
    wait::until,
};

pub const APP_ID: &str = "orders";

/// A state call that has arrived.
#[derive(Debug, Clone)]
pub struct Call {
    /// Such as `GetState`.
    pub method: &'static str,
    pub store: String,
    /// The first key, if there is one.
    pub key: String,
    pub metadata: HashMap<String, String>,
    pub token: Option<String>,
}

#[derive(Clone)]
enum Store {
    Native(Arc<Native>),
    Pluggable(Box<Pluggable>),
}

type Selector = Arc<dyn Fn(&Call) -> bool + Send + Sync>;

struct Shared {
    stores: Mutex<HashMap<String, Store>>,
    calls: Mutex<Vec<Call>>,
    held: watch::Sender<Option<Selector>>,
    failure: Mutex<Option<Status>>,
}

/// Both its ports close when it is dropped.
pub struct Sidecar {
    pub http: Source,
    grpc_port: u16,
    shared: Arc<Shared>,
    _serving: AbortOnDropHandle<()>,
}

impl Sidecar {
    /// It has no state store yet.
    pub fn start() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(128).unwrap();
        let grpc_port = listener.local_addr().unwrap().port();
        let (stores, calls, failure) = Default::default();
        let shared = Arc::new(Shared { stores, calls, failure, held: watch::Sender::new(None) });
        let for_calls = shared.clone();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let shared = for_calls.clone();
                let service = service_fn(move |request| shared.clone().route(request));
                let server = http2::Builder::new(TokioExecutor::new());
                connections.spawn(server.serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { http: Source::start(), grpc_port, shared, _serving: AbortOnDropHandle::new(serving) }
    }

    pub fn grpc_port(&self) -> u16 {
        self.grpc_port
    }

    /// A pod that calls this sidecar.
    pub fn pod(&self) -> Setup {
        Setup::beside(self.http.port(), self.grpc_port)
    }

    /// Adds an empty store of the sidecar's own, in place of any of that name.
    pub fn add_store(&self, name: &str) {
        self.add_store_with(name, &["ETAG", "TRANSACTIONAL", "TTL"]);
    }

    /// `features` are only what it says of itself.
    pub fn add_store_with(&self, name: &str, features: &'static [&'static str]) {
        let store = Store::Native(Arc::new(Native::new(features)));
        self.shared.stores.lock().insert(name.to_owned(), store);
    }

    /// Loads a `state.cache-aside` Component: sends Init to the pod, and from then on passes it
    /// this store's calls, under the settings' `keyPrefix`. Returns a direct line to the instance.
    pub async fn attach(&self, pod: &Pod, name: &str, settings: &[(&str, &str)]) -> State {
        let state = State::open(&pod.socket(), name, settings).await;
        let key_prefix = settings.iter().find(|(name, _)| *name == "keyPrefix");
        let prefix = match key_prefix.map_or("appid", |(_, mode)| mode) {
            "none" => String::new(),
            "appid" | "namespace" => format!("{APP_ID}||"),
            "name" => format!("{name}||"),
            literal => format!("{}||", literal.to_lowercase()),
        };
        let store = Store::Pluggable(Box::new(Pluggable { state: state.clone(), prefix }));
        self.shared.stores.lock().insert(name.to_owned(), store);
        state
    }

    /// Deletes a Component. Like daprd, it tells nobody.
    pub fn remove(&self, name: &str) {
        self.shared.stores.lock().remove(name);
    }

    /// What one of its own stores holds under an app key.
    pub fn record(&self, store: &str, key: &str) -> Option<Record> {
        self.native(store).record(key)
    }

    /// Writes to one of its own stores, as another app would.
    pub fn put(&self, store: &str, key: &str, value: &str) {
        let item = StateItem { key: key.to_owned(), value: value.into(), ..Default::default() };
        self.native(store).apply(vec![Operation::Set(item)]).unwrap();
    }

    fn native(&self, name: &str) -> Arc<Native> {
        match self.shared.store(name) {
            Ok(Store::Native(store)) => store,
            _ => panic!("'{name}' is not a store of the sidecar's own"),
        }
    }

    /// Every state call so far, the pod's probes included.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().clone()
    }

    pub async fn until_called(&self, method: &str, key: &str) {
        let has_come = |call: &Call| call.method == method && call.key == key;
        let what = format!("the sidecar has had a {method}");
        until(&what, async || self.shared.calls.lock().iter().any(has_come)).await;
    }

    /// Holds the state calls that `selects` picks, before they take effect.
    pub fn hold(&self, selects: impl Fn(&Call) -> bool + Send + Sync + 'static) {
        self.shared.held.send_replace(Some(Arc::new(selects)));
    }

    pub fn release(&self) {
        self.shared.held.send_replace(None);
    }

    /// Fails every state call, as a sidecar does whose stores are down. `None` ends that.
    pub fn fail(&self, status: Option<Status>) {
        *self.shared.failure.lock() = status;
    }
}

enum Operation {
    Set(StateItem),
    Delete(StateItem),
}

impl Operation {
    fn item(&self) -> &StateItem {
        let (Self::Set(item) | Self::Delete(item)) = self;
        item
    }
}

async fn unary<In, Out, Reply>(
    request: http::Request<Incoming>,
    handle: impl Fn(In, Option<String>) -> Reply + Send,
) -> http::Response<Body>
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
    Reply: Future<Output = Result<Out, Status>> + Send,
{
    let service = tower::service_fn(move |request: Request<In>| {
        let token = request.metadata().get("dapr-api-token").map(|it| it.to_str().unwrap().into());
        let reply = handle(request.into_inner(), token);
        async { reply.await.map(Response::new) }
    });
    Grpc::new(ProstCodec::default()).unary(service, request).await
}

impl Shared {
    async fn route(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Body>, Infallible> {
        Ok(match request.uri().path().trim_start_matches("/dapr.proto.runtime.v1.Dapr/") {
            "GetState" => unary(request, |get, token| self.get(get, token)).await,
            "SaveState" => unary(request, |save, token| self.save(save, token)).await,
            "DeleteState" => unary(request, |delete, token| self.delete(delete, token)).await,
            "ExecuteStateTransaction" => unary(request, |it, token| self.transact(it, token)).await,
            "QueryStateAlpha1" => unary(request, |query, token| self.query(query, token)).await,
            "GetMetadata" => unary(request, |(), _| async { Ok(self.describe()) }).await,
            _ => Status::unimplemented("the stand-in has no such method").into_http(),
        })
    }

    fn store(&self, name: &str) -> Result<Store, Status> {
        let stores = self.stores.lock();
        stores.get(name).cloned().ok_or_else(|| match stores.is_empty() {
            true => Status::failed_precondition(format!("state store {name} is not configured")),
            false => Status::invalid_argument(format!("state store {name} is not found")),
        })
    }

    /// Records the call, holds or fails it as told, and finds its store.
    async fn admit(&self, call: Call) -> Result<Store, Status> {
        self.calls.lock().push(call.clone());
        let is_free = |held: &Option<Selector>| held.as_ref().is_none_or(|holds| !holds(&call));
        self.held.subscribe().wait_for(is_free).await.map(drop).unwrap();
        if call.key.contains("||") {
            let message = format!("input key/keyPrefix '{}' can't contain '||'", call.key);
            return Err(Status::invalid_argument(message));
        }
        self.failure.lock().clone().map_or_else(|| self.store(&call.store), Err)
    }

    async fn get(
        &self,
        get: api::GetStateRequest,
        token: Option<String>,
    ) -> Result<api::GetStateResponse, Status> {
        let api::GetStateRequest { store_name: store, key, metadata, .. } = get.clone();
        match self.admit(Call { method: "GetState", store, key, metadata, token }).await? {
            Store::Native(store) => Ok(store.get(&get.key)),
            Store::Pluggable(store) => store.get(get).await,
        }
    }

    async fn write(
        &self,
        (method, store, token): (&'static str, String, Option<String>),
        operations: Vec<Operation>,
    ) -> Result<(), Status> {
        let first = operations.first().map(Operation::item);
        let (key, metadata) =
            first.map(|it| (it.key.clone(), it.metadata.clone())).unwrap_or_default();
        match self.admit(Call { method, store, key, metadata, token }).await? {
            Store::Native(store) => store.apply(operations),
            Store::Pluggable(store) => store.apply(operations).await,
        }
    }

    async fn save(&self, save: api::SaveStateRequest, token: Option<String>) -> Result<(), Status> {
        let operations = save.states.into_iter().map(Operation::Set).collect();
        self.write(("SaveState", save.store_name, token), operations).await
    }

    async fn delete(
        &self,
        api::DeleteStateRequest { store_name, key, etag, options, metadata }: api::DeleteStateRequest,
        token: Option<String>,
    ) -> Result<(), Status> {
        let value = Vec::new();
        let item = StateItem { key, value, etag, metadata, options };
        self.write(("DeleteState", store_name, token), vec![Operation::Delete(item)]).await
    }

    async fn transact(
        &self,
        transaction: api::ExecuteStateTransactionRequest,
        token: Option<String>,
    ) -> Result<(), Status> {
        let operation = |it: api::TransactionalStateOperation| match it.operation_type.as_str() {
            "upsert" => Operation::Set(it.request.unwrap()),
            _ => Operation::Delete(it.request.unwrap()),
        };
        let operations = transaction.operations.into_iter().map(operation).collect();
        let call = ("ExecuteStateTransaction", transaction.store_name, token);
        // Of a transaction's failure, only the text survives.
        self.write(call, operations).await.map_err(|status| {
            Status::internal(format!(
                "error while executing state transaction: {}",
                status.message()
            ))
        })
    }

    /// Answers with one item, whose value is the query.
    async fn query(
        &self,
        api::QueryStateRequest { store_name: store, query, metadata }: api::QueryStateRequest,
        token: Option<String>,
    ) -> Result<api::QueryStateResponse, Status> {
        let key = String::new();
        self.admit(Call { method: "QueryStateAlpha1", store, key, metadata, token }).await?;
        let item =
            api::QueryStateItem { key: "query".into(), data: query.into(), ..Default::default() };
        Ok(api::QueryStateResponse {
            results: vec![item],
            token: "next".into(),
            ..Default::default()
        })
    }

    fn describe(&self) -> api::GetMetadataResponse {
        let component = |(name, store): (&String, &Store)| {
            let (kind, features) = match store {
                Store::Native(store) => ("state.in-memory", store.features),
                Store::Pluggable(_) => ("state.cache-aside", &["ETAG", "TRANSACTIONAL", "TTL"][..]),
            };
            api::RegisteredComponents {
                name: name.clone(),
                r#type: kind.to_owned(),
                version: "v1".to_owned(),
                capabilities: features.iter().map(ToString::to_string).collect(),
            }
        };
        let registered_components = self.stores.lock().iter().map(component).collect();
        api::GetMetadataResponse { id: APP_ID.into(), registered_components, ..Default::default() }
    }
}
