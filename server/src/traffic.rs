//! When the API was last asked anything. Long silence from everyone suggests that it cannot be reached.

use std::{
    sync::{Mutex, PoisonError},
    time::Instant,
};

use slackwater_model::Duration;

pub struct Traffic {
    here: Mutex<Instant>,
    elsewhere: Mutex<Option<Instant>>,
}

impl Traffic {
    pub fn new() -> Self {
        Self { here: Mutex::new(Instant::now()), elsewhere: Mutex::default() }
    }

    pub fn note_request(&self) {
        *self.here.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    /// How long ago the latest request to any other replica was.
    pub fn note_elsewhere(&self, silence: Option<Duration>) {
        let at = silence.and_then(|silence| Instant::now().checked_sub(silence.to_std()));
        *self.elsewhere.lock().unwrap_or_else(PoisonError::into_inner) = at;
    }

    pub fn silence_here(&self) -> Duration {
        since(*self.here.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn silence_anywhere(&self) -> Duration {
        let elsewhere = self.elsewhere.lock().unwrap_or_else(PoisonError::into_inner).map(since);
        elsewhere.into_iter().fold(self.silence_here(), Duration::min)
    }
}

fn since(instant: Instant) -> Duration {
    Duration::from_millis(instant.elapsed().as_millis() as u64)
}
