//! Where a task's `storeName` leads, and under which prefix.
//!
//! Both doors must reach the same record, but daprd tells a component neither its app id nor its
//! key prefix. So they are observed: we read a random key through the sidecar and see how it arrives
//! at the state door. If it does not arrive, the store is not ours. daprd is also silent when a
//! Component is deleted or retyped, so the probe is repeated.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use dapr::dapr::proto::runtime::v1::GetStateRequest;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::{InitError, Instance, Instances, Settings, unlocated::Unlocated};
use crate::{
    cache::{self, Cache},
    properties::SettingError,
    sidecar::Sidecar,
    store::{CACHE_ONLY, StoreError, sidecar::Route},
};

const PROBE_KEY: &str = "cache-aside-probe-";
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_LIMIT: Duration = Duration::from_secs(2);

pub struct Location {
    pub cache: Arc<Cache>,
    /// What stands before an app key.
    prefix: String,
    /// Whether an SDK's read of this store can read through.
    pub reads_through: bool,
}

impl Location {
    pub fn stored_key(&self, app_key: &str) -> String {
        [&self.prefix, app_key].concat()
    }
}

/// The instance at which a probe arrived, and the prefix that it had by then.
type Arrival = (Arc<Instance>, String);

pub struct Locator {
    instances: Instances,
    /// Without a sidecar: the app id, and whether a name that is no instance becomes one.
    standalone: Option<(String, bool)>,
    known: ArcSwap<HashMap<String, Arc<Location>>>,
    /// Guards changes to `known`, and counts Inits: a probe that overlapped one may be out of date.
    inits: Mutex<u64>,
    /// The probes under way, and how each has arrived.
    probes: Mutex<HashMap<String, Option<Arrival>>>,
    /// Set while the sidecar accepts probes without answering them.
    is_hanging: AtomicBool,
    nowhere: OnceLock<Arc<Location>>,
}

impl Locator {
    pub fn beside_sidecar(instances: Instances) -> Self {
        let (known, inits, probes, is_hanging, nowhere) = Default::default();
        Self { instances, standalone: None, known, inits, probes, is_hanging, nowhere }
    }

    /// Without `components`, every name is an embedded store.
    pub fn standalone(
        instances: Instances,
        app_id: &str,
        components: Option<Vec<(String, Settings)>>,
    ) -> Result<Self, (String, InitError)> {
        let standalone = Some((app_id.to_owned(), components.is_none()));
        let locator = Self { standalone, ..Self::beside_sidecar(instances) };
        for (name, settings) in components.into_iter().flatten() {
            locator.init(&name, settings).map_err(|error| (name, error))?;
        }
        Ok(locator)
    }

    pub fn instance(&self, name: &str) -> Option<Arc<Instance>> {
        self.instances.get(name)
    }

    /// Creates, keeps or replaces an instance.
    pub fn init(&self, name: &str, settings: Settings) -> Result<(), InitError> {
        // The state door also refuses such a loop when it is used, whichever Init came first.
        let is_ours = |store| self.known(store).is_some_and(|location| location.reads_through);
        if settings.backing_store().is_some_and(|backing| backing == name || is_ours(backing)) {
            let problem = "must name a store of another type than state.cache-aside";
            return Err(SettingError::new("backingStore", problem).into());
        }
        let mut inits = self.inits.lock();
        let instance = self.instances.init(name, settings)?;
        *inits += 1;
        let location = self.standalone.as_ref().map(|(app_id, _)| {
            let prefix = instance.settings.prefix_for(name, app_id);
            Arc::new(Location { cache: instance.cache.clone(), prefix, reads_through: true })
        });
        self.publish(name, location);
        Ok(())
    }

    /// Whether any name at all becomes a store, once it is asked for.
    pub fn makes_up_stores(&self) -> bool {
        matches!(self.standalone, Some((_, true)))
    }

    /// What is known now, without asking.
    pub fn known(&self, name: &str) -> Option<Arc<Location>> {
        self.known.load().get(name).cloned()
    }

    /// Never guesses: a store that cannot be found is an error.
    pub async fn locate(&self, name: &str) -> Result<Arc<Location>, StoreError> {
        match self.known(name) {
            Some(location) => Ok(location),
            None => Box::pin(self.find(name, PROBE_LIMIT)).await,
        }
    }

    /// For calls that can do without the store: one that cannot be found soon is a failing one.
    pub async fn locate_or_fail_over(&self, name: &str) -> Arc<Location> {
        if let Some(location) = self.known(name) {
            return location;
        }
        if !self.is_hanging.load(Ordering::Relaxed) {
            match Box::pin(self.find(name, cache::DEFAULT_TIMEOUT)).await {
                Ok(location) => return location,
                Err(error) => tracing::warn!(store = name, %error, "bypassing a store"),
            }
        }
        let nowhere = || {
            let cache = self.instances.cache_over(Arc::new(Unlocated), "", cache::DEFAULT_TIMEOUT);
            Arc::new(Location { cache, prefix: String::new(), reads_through: false })
        };
        self.nowhere.get_or_init(nowhere).clone()
    }

    async fn find(&self, name: &str, limit: Duration) -> Result<Arc<Location>, StoreError> {
        let unavailable = |reason| StoreError::Unavailable(format!("'{name}': {reason}"));
        match (&self.instances.sidecar, &self.standalone) {
            (Some(sidecar), _) => self.probe(sidecar, name, limit).await.map_err(unavailable)?,
            (None, Some((_, true))) => {
                let settings = Settings::parse([("inMemory".to_owned(), "true".to_owned())]);
                let init = settings.map_err(InitError::from).and_then(|it| self.init(name, it));
                init.map_err(|error| unavailable(error.to_string()))?;
            }
            (None, _) => return Err(unavailable("--resources-path has no such store".to_owned())),
        }
        self.known(name).ok_or_else(|| unavailable("it is being reloaded".to_owned()))
    }

    /// Keeps what is known up to date, and looks for the stores that `wanted` names. Never ends.
    pub async fn keep_watch(&self, wanted: impl Fn() -> HashSet<String>) {
        let Some(sidecar) = &self.instances.sidecar else { return };
        loop {
            let mut names = wanted();
            names.extend(self.known.load().keys().cloned());
            join_all(names.iter().map(|name| self.probe(sidecar, name, PROBE_LIMIT))).await;
            let all_known = names.iter().all(|name| self.known(name).is_some());
            sleep(if all_known && !names.is_empty() { PROBE_INTERVAL } else { PROBE_INTERVAL / 4 })
                .await;
        }
    }

    async fn probe(
        &self,
        sidecar: &Arc<Sidecar>,
        name: &str,
        limit: Duration,
    ) -> Result<(), String> {
        let inits_before = *self.inits.lock();
        let probe = Probe::new(self);
        let request = GetStateRequest {
            store_name: name.to_owned(),
            key: probe.key.clone(),
            metadata: [(CACHE_ONLY.to_owned(), "true".to_owned())].into(),
            ..GetStateRequest::default()
        };
        let reply = timeout(limit, sidecar.client().get_state(request)).await;
        self.is_hanging.store(reply.is_err(), Ordering::Relaxed);

        let inits = self.inits.lock();
        if *inits != inits_before {
            return Ok(());
        }
        match (probe.arrival(), reply) {
            (Some((instance, prefix)), _)
                if instance.name == name && !instance.settings.is_encrypted =>
            {
                let cache = instance.cache.clone();
                self.publish(name, Some(Arc::new(Location { cache, prefix, reads_through: true })));
            }
            (arrival, Ok(Ok(_))) => {
                let timeout = arrival.map(|(instance, _)| instance.settings.cache_timeout);
                self.found_behind(sidecar, name, timeout.unwrap_or(cache::DEFAULT_TIMEOUT));
            }
            (_, Ok(Err(status))) => {
                // These two say that the sidecar has no such store. Any other failure says nothing
                // of where the store is, so what was known still stands.
                if matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition) {
                    self.publish(name, None);
                }
                let message = status.message().replace(&probe.key, "a probe");
                return Err(format!("the sidecar answered: {message}"));
            }
            (_, Err(_)) => return Err("the sidecar did not answer in time".to_owned()),
        }
        Ok(())
    }

    fn found_behind(&self, sidecar: &Arc<Sidecar>, name: &str, timeout: Duration) {
        if self.known(name).is_none_or(|location| location.reads_through) {
            let store = self.instances.sidecar_store(sidecar, name, Route::Task);
            let cache = self.instances.cache_over(store, name, timeout);
            let location = Location { cache, prefix: String::new(), reads_through: false };
            self.publish(name, Some(Arc::new(location)));
        }
    }

    /// Call with `inits` locked.
    fn publish(&self, name: &str, location: Option<Arc<Location>>) {
        let mut known = HashMap::clone(&self.known.load());
        match location {
            Some(location) => known.insert(name.to_owned(), location),
            None => known.remove(name),
        };
        self.known.store(Arc::new(known));
    }

    /// Call for each read at the state door. If it is one of our probes, it needs no answer.
    pub fn intercept(&self, instance: &Arc<Instance>, stored_key: &str, app_key: &str) -> bool {
        if app_key.starts_with(PROBE_KEY)
            && let Some(prefix) = stored_key.strip_suffix(app_key)
            && let Some(arrival) = self.probes.lock().get_mut(app_key)
        {
            *arrival = Some((instance.clone(), prefix.to_owned()));
            return true;
        }
        false
    }

    /// Updates every store's gauges.
    pub fn measure(&self) {
        self.instances.all().iter().for_each(|instance| instance.cache.measure());
        let known = self.known.load();
        let behind_sidecar = known.iter().filter(|(name, _)| self.instance(name).is_none());
        behind_sidecar.for_each(|(_, location)| location.cache.measure());
    }
}

struct Probe<'a> {
    locator: &'a Locator,
    key: String,
}

impl<'a> Probe<'a> {
    fn new(locator: &'a Locator) -> Self {
        let key = format!("{PROBE_KEY}{:032x}", fastrand::u128(..));
        locator.probes.lock().insert(key.clone(), None);
        Self { locator, key }
    }

    fn arrival(&self) -> Option<Arrival> {
        self.locator.probes.lock().get(&self.key)?.clone()
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        self.locator.probes.lock().remove(&self.key);
    }
}
