//! Ctrl-C, and SIGTERM.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Exit, note_even_after_interrupt};

pub(super) struct Interrupts {
    signals: [Signal; 2],
    last: SignalKind,
}

impl Interrupts {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            signals: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?],
            last: SignalKind::interrupt(),
        })
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.signals;
        self.last = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
    }

    /// By the signal itself, since only that makes a shell stop the script or loop around us.
    pub fn die(&self, last_words: &str) -> ! {
        note_even_after_interrupt(last_words);
        // It returns only if the signal cannot be raised.
        let _ = signal_hook::low_level::emulate_default_handler(self.last.as_raw_value());
        std::process::exit(Exit::Interrupted as i32)
    }
}
