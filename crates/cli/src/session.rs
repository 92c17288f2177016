//! Asking the server, and printing its answers as text or as JSON.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use backon::Retryable;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use serde::{Serialize, de::DeserializeOwned};
use slackwater_client::{
    Client,
    api::{Call, Foreseeable, Reply},
};
use slackwater_model::{Page, limits};

use crate::{
    answer::Answer,
    failure::note,
    table::{self, Row},
};

pub const WATCH_EVERY: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub is_json: bool,
    /// It is on this machine.
    pub is_server_local: bool,
}

/// An answer as a person reads it.
pub trait Show: Serialize {
    fn text(&self) -> String;

    /// Whether watching it any longer would show nothing new.
    fn is_final(&self) -> bool {
        false
    }
}

impl<T: Show> Show for Answer<T> {
    fn text(&self) -> String {
        T::text(self)
    }

    fn is_final(&self) -> bool {
        T::is_final(self)
    }
}

impl<T: Row + Serialize> Show for Page<T> {
    fn text(&self) -> String {
        let more = if self.next_cursor.is_some() { "\nThere are more; --limit 0 lists all." } else { "" };
        table::of(&self.items) + more
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct Listing {
    /// List at most this many; 0 for all
    #[arg(long, default_value_t = limits::DEFAULT_PAGE, value_name = "COUNT")]
    pub limit: u32,

    /// Keep it up to date until Ctrl-C
    #[arg(long, short)]
    pub watch: bool,
}

impl Session {
    pub async fn ask<R, T: DeserializeOwned>(&self, call: Call<R, T>) -> anyhow::Result<Answer<T>> {
        Ok(self.reply(call).await?.body)
    }

    pub async fn reply<R, T: DeserializeOwned>(&self, call: Call<R, T>) -> anyhow::Result<Reply<Answer<T>>> {
        Ok(call.read_as().reply().await?)
    }

    /// Shows what an action would do, in place of doing it.
    pub async fn foresee<R: Foreseeable + 'static, T>(&self, call: Call<R, T>) -> anyhow::Result<()> {
        let answer = self.ask(call.as_dry_run().await?).await?;
        let lines = answer.forecast.summary.iter().map(|line| table::printable(line) + "\n");
        self.say(&answer, String::from_iter(lines) + "Nothing was changed.")
    }

    /// Up to `limit` items of a list, or all for 0.
    pub async fn pages<R, T: DeserializeOwned>(
        &self,
        call: &Call<R, Page<T>>,
        limit: u32,
    ) -> anyhow::Result<Page<Answer<T>>> {
        let call = call.clone().read_as::<Page<Answer<T>>>();
        Ok(call.up_to(if limit == 0 { u32::MAX } else { limit }).await?)
    }

    pub async fn list<R, T: Row + DeserializeOwned>(
        &self,
        call: Call<R, Page<T>>,
        listing: Listing,
    ) -> anyhow::Result<()> {
        self.watch(listing.watch, async || self.pages(&call, listing.limit).await).await
    }

    /// Such a name is no error, since a group may have been deleted or be yet to come. But it is likelier a slip.
    pub async fn note_unknown_groups(&self, names: impl IntoIterator<Item = &String>) {
        for name in names {
            if self.client.group(name).await.is_err_and(|error| error.code() == Some("not_found")) {
                note(format!("there is no group {name} at present"));
            }
        }
    }

    pub fn show(&self, answer: &impl Show) -> anyhow::Result<()> {
        self.say(answer, answer.text())
    }

    /// Prints `answer` with `--json`, and otherwise `text`.
    pub fn say(&self, answer: &impl Serialize, text: impl AsRef<str>) -> anyhow::Result<()> {
        match self.is_json {
            true => print(serde_json::to_string_pretty(answer)?),
            false => print(text),
        }
    }

    /// Shows what `read` gives: once, or whenever it changes. JSON is then one line for each change.
    pub async fn watch<T: Show>(
        &self,
        keeps_watching: bool,
        read: impl AsyncFn() -> anyhow::Result<T>,
    ) -> anyhow::Result<()> {
        let mut answer = read().await?;
        if !keeps_watching {
            return self.show(&answer);
        }
        let mut shown = String::new();
        loop {
            let view = match (self.is_json, io::stdout().is_terminal()) {
                (true, _) => serde_json::to_string(&answer)?,
                (false, true) => format!("{CLEAR_SCREEN}{}", answer.text()),
                (false, false) => answer.text() + "\n",
            };
            if view != shown {
                print(&view)?;
                shown = view;
            }
            if answer.is_final() {
                return Ok(());
            }
            tokio::time::sleep(WATCH_EVERY).await;
            answer = through_outage(&read, note).await?;
        }
    }
}

/// Repeats a call for as long as executors would wait for the server, and says so once.
pub async fn through_outage<T>(
    call: impl AsyncFn() -> anyhow::Result<T>,
    say: impl Fn(String),
) -> anyhow::Result<T> {
    let is_transient =
        |error: &anyhow::Error| error.downcast_ref().is_some_and(slackwater_client::Error::is_transient);
    let mut say = Some(say);
    let say_once = |error: &anyhow::Error, _| {
        if let Some(say) = say.take() {
            say(format!("waiting for the server: {error}"));
        }
    };
    (|| call()).retry(slackwater_client::through_outage()).when(is_transient).notify(say_once).await
}

/// Unlike `println!`, it does not panic on a closed pipe.
pub fn print(line: impl AsRef<str>) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", line.as_ref())?)
}

pub async fn print_bytes(stream: impl Stream<Item = slackwater_client::Result<Bytes>>) -> anyhow::Result<()> {
    let mut stream = std::pin::pin!(stream);
    while let Some(bytes) = stream.try_next().await? {
        io::stdout().write_all(&bytes)?;
    }
    Ok(io::stdout().flush()?)
}
