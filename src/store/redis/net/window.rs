//! Bounds the large calls that are on their way over one connection.
//!
//! The client makes two more copies of a value to send it, and a connection sends one call at a
//! time. So a large call waits here, where it is still a single copy. A call that is cancelled gives
//! up its room at once, though the client may still have to send it.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A call up to this size never waits.
const SMALL_BYTES: usize = 64 * 1024;

/// Enough for 2 GiB a second to a Redis that is 1 ms away. A larger call goes alone.
const WINDOW_BYTES: u32 = 2 << 20;

pub struct Window(Semaphore);

impl Window {
    pub fn new() -> Self {
        Self(Semaphore::new(WINDOW_BYTES as usize))
    }

    /// The wait ends with the calls ahead, which the end of the session fails.
    pub async fn room_for(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        if bytes <= SMALL_BYTES {
            return None;
        }
        let share = u32::try_from(bytes).unwrap_or(u32::MAX).min(WINDOW_BYTES);
        self.0.acquire_many(share).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_call_larger_than_the_window_goes_alone_and_holds_up_no_small_one() {
        let window = Window::new();
        let huge = window.room_for(usize::MAX).now_or_never().unwrap();
        assert!(window.room_for(SMALL_BYTES).now_or_never().is_some());
        assert!(window.room_for(SMALL_BYTES + 1).now_or_never().is_none());
        drop(huge);
        assert!(window.room_for(SMALL_BYTES + 1).now_or_never().is_some());
    }
}
