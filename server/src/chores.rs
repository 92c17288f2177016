//! The background loops. One that fails or panics is run again, and is listed until it succeeds.

use std::{
    collections::BTreeSet,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub trait Chore: Send + 'static {
    const NAME: &str;

    /// Does its work once, and says how long to pause before the next time.
    fn step(&mut self) -> impl Future<Output = anyhow::Result<Duration>> + Send;
}

/// All of a server's background work. Cheap to clone.
#[derive(Clone, Default)]
pub struct Background {
    pub stopped: CancellationToken,
    pub tasks: TaskTracker,
    failing: Arc<Mutex<BTreeSet<&'static str>>>,
}

impl Background {
    /// Runs `work` until it ends or the server stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }

    pub fn repeat<C: Chore>(&self, mut chore: C) {
        let background = self.clone();
        self.spawn(async move {
            loop {
                let outcome = AssertUnwindSafe(chore.step()).catch_unwind().await;
                let pause = background.note(C::NAME, outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))));
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
            }
        });
    }

    fn note(&self, name: &'static str, outcome: anyhow::Result<Duration>) -> Duration {
        match &outcome {
            Ok(_) if self.lock().remove(name) => tracing::info!(name, "a background loop works again"),
            Err(error) if self.lock().insert(name) => {
                tracing::warn!(name, %error, "a background loop fails, and is retried")
            }
            _ => {}
        }
        outcome.unwrap_or(RETRY_PAUSE)
    }

    pub fn failing(&self) -> Vec<&'static str> {
        self.lock().iter().copied().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<&'static str>> {
        self.failing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets every writer finish its transaction.
    pub async fn stop(&self) {
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    /// Says what is failing as each step begins, and panics in the first.
    struct Clumsy(Background, mpsc::UnboundedSender<Vec<&'static str>>, u32);

    impl Chore for Clumsy {
        const NAME: &str = "clumsy";

        async fn step(&mut self) -> anyhow::Result<Duration> {
            self.1.send(self.0.failing())?;
            self.2 += 1;
            assert!(self.2 > 1, "on purpose");
            Ok(Duration::from_millis(1))
        }
    }

    #[tokio::test]
    async fn a_loop_that_panics_is_listed_until_it_has_run_again() {
        let (background, (said, mut heard)) = (Background::default(), mpsc::unbounded_channel());
        background.repeat(Clumsy(background.clone(), said, 0));
        for failing in [vec![], vec!["clumsy"], vec![]] {
            assert_eq!(heard.recv().await, Some(failing));
        }
    }
}
