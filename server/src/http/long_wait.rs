//! How a handler tells its connection that it will need no buffers for a while.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// An extension of every request.
#[derive(Clone, Default)]
pub struct LongWait(Arc<AtomicBool>);

impl LongWait {
    /// The request's body must have been read to its end, or the rest would be taken for another request.
    pub fn begin(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}
