//! The promises, with the clock paused and the source held, so that every ordering is forced.

mod fixture;
mod loads;
mod outages;
mod sick_store;
