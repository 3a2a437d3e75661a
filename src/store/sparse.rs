//! Gives back the room that a table no longer needs.

use std::{collections::HashMap, hash::Hash};

/// Call after a removal. A table that many small entries have grown would otherwise stay that large,
/// uncounted, when a few large ones have taken their place.
pub(super) fn shrink_if_sparse<K: Hash + Eq, V>(table: &mut HashMap<K, V>) {
    if table.capacity() > 1024.max(8 * table.len()) {
        table.shrink_to_fit();
    }
}
