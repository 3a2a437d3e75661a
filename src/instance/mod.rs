//! The `state.cache-aside` Components that this process serves, and where each store name leads.

mod locator;
mod registry;
mod remembered;
mod resources;
mod settings;
mod unlocated;

use std::sync::Arc;

use tokio::time::timeout;

pub use self::{
    locator::{Location, Locator},
    registry::{InitError, Instances},
    remembered::Remembered,
    resources::read_components,
    settings::Settings,
};
use crate::{
    cache::Cache,
    key, limits,
    store::{
        StoreError, Write,
        sidecar::{Fences, Route, Writing},
    },
};

/// One Component: its settings and its one cache.
pub struct Instance {
    pub name: String,
    pub settings: Settings,
    pub cache: Arc<Cache>,
    fences: Arc<Fences>,
}

impl Instance {
    /// Tasks reach an encrypted instance through the sidecar, so their loads are claimed out there.
    /// Hold this across an app's writes to fence those loads too.
    pub async fn fence_outside_loads(
        &self,
        writes: &[Write],
    ) -> Result<Option<Writing>, StoreError> {
        if !self.settings.is_encrypted {
            return Ok(None);
        }
        // A task's own write comes back in here, and already holds its key.
        let by_the_app = writes.iter().filter(|write| !Route::Task.marks(&write.metadata));
        let keys: Vec<_> = by_the_app.filter_map(|write| key::app_key(&write.key)).collect();
        let writing = timeout(limits::STORE_CALL, self.fences.writing(&self.name, &keys)).await;
        writing
            .map(Some)
            .map_err(|_| StoreError::Unavailable("a fill is holding the key".to_owned()))
    }
}
