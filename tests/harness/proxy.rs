//! A TCP proxy on loopback that can lose, delay and stall what passes through it.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream, UnixStream},
    sync::watch,
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

/// The last message of each request to Postgres, without which it waits for more.
const POSTGRES_SYNC_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weather {
    #[default]
    Clear,
    /// Every connection is closed, and so is each new one.
    Cut,
    /// Nothing moves, and nothing is closed.
    Stalled,
    /// Each piece has this chance of closing its connection instead of arriving.
    Lossy(f64),
    /// Each piece is held back for up to this long.
    Slow(Duration),
}

pub struct Proxy {
    /// For a proxy to Postgres, a URL of the database.
    pub url: String,
    rules: Arc<Rules>,
    _task: AbortOnDropHandle<()>,
}

struct Rules {
    weather: watch::Sender<Weather>,
    cut_at: Mutex<Vec<&'static str>>,
    stall_at: Mutex<Vec<&'static str>>,
    /// Grows whenever the connections that exist are to stall for good.
    generation: watch::Sender<u32>,
    random: Mutex<StdRng>,
}

#[derive(Clone)]
enum Target {
    Tcp(String),
    Unix(PathBuf),
}

impl Proxy {
    pub async fn to(url: &str) -> Self {
        Self::start(Target::Tcp(url.replace("http://", "")), |address| format!("http://{address}")).await
    }

    /// `url` is that of a database in a private Postgres.
    pub async fn to_database(url: &str) -> Self {
        let url = url::Url::parse(url).unwrap();
        let (_, dir) = url.query_pairs().find(|(name, _)| name == "host").unwrap();
        let own_url =
            |address: &str| format!("postgres://{}@{address}{}?sslmode=disable", url.username(), url.path());
        Self::start(Target::Unix(PathBuf::from(&*dir).join(".s.PGSQL.5432")), own_url).await
    }

    async fn start(target: Target, url: impl FnOnce(&str) -> String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url(&listener.local_addr().unwrap().to_string());
        let rules = Arc::new(Rules {
            weather: watch::Sender::default(),
            cut_at: Mutex::default(),
            stall_at: Mutex::default(),
            generation: watch::Sender::default(),
            random: Mutex::new(StdRng::seed_from_u64(7420)),
        });
        let shared = rules.clone();
        let task = tokio::spawn(async move {
            // Dropped with this task, which ends every connection.
            let mut connections = tokio::task::JoinSet::new();
            loop {
                connections.spawn(connect(
                    listener.accept().await.unwrap().0,
                    target.clone(),
                    shared.clone(),
                ));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { url, rules, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, weather: Weather) {
        self.rules.weather.send_replace(weather);
    }

    /// Closes the connection instead of passing on each of the next `times` answers that have `text` in them.
    pub fn cut_at(&self, text: &'static str, times: usize) {
        *self.rules.cut_at.lock().unwrap() = vec![text; times];
    }

    pub fn has_cut(&self) -> bool {
        self.rules.cut_at.lock().unwrap().is_empty()
    }

    /// Passes on all but the end of each of the next `times` requests that have `text` in them, and then nothing.
    pub fn stall_at(&self, text: &'static str, times: usize) {
        *self.rules.stall_at.lock().unwrap() = vec![text; times];
    }

    pub fn has_stalled(&self) -> bool {
        self.rules.stall_at.lock().unwrap().is_empty()
    }

    /// The connections that exist go silent for good, as after a failover. New ones work.
    pub fn abandon_connections(&self) {
        self.rules.generation.send_modify(|generation| *generation += 1);
    }
}

async fn connect(client: TcpStream, target: Target, rules: Arc<Rules>) -> io::Result<()> {
    client.set_nodelay(true)?;
    match target {
        Target::Unix(path) => relay(client, UnixStream::connect(path).await?, &rules).await,
        Target::Tcp(address) => {
            let server = TcpStream::connect(address).await?;
            server.set_nodelay(true)?;
            relay(client, server, &rules).await
        }
    }
}

async fn relay(mut client: TcpStream, server: impl AsyncRead + AsyncWrite, rules: &Rules) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), tokio::io::split(server));
    let (mut weather, mut generation) = (rules.weather.subscribe(), rules.generation.subscribe());
    tokio::select! {
        biased;
        _ = weather.wait_for(|weather| *weather == Weather::Cut) => return Ok(()),
        _ = generation.changed() => {}
        ended = pump(&mut from_client, &mut to_server, rules, false) => ended?,
        ended = pump(&mut from_server, &mut to_client, rules, true) => ended?,
    }
    weather.wait_for(|weather| *weather == Weather::Cut).await.map(drop).map_err(io::Error::other)
}

/// Ends with an error to close the connection, and without one to stall it for good.
async fn pump(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    rules: &Rules,
    is_answer: bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let is_listed = |texts: &Mutex<Vec<&str>>| {
            texts
                .lock()
                .unwrap()
                .pop_if(|text| String::from_utf8_lossy(&buffer[..length]).contains(*text))
                .is_some()
        };
        let weather =
            *rules.weather.subscribe().wait_for(|weather| *weather != Weather::Stalled).await.unwrap();
        let luck: f64 = rules.random.lock().unwrap().random();
        if length == 0
            || (is_answer && is_listed(&rules.cut_at))
            || matches!(weather, Weather::Lossy(chance) if luck < chance)
        {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if !is_answer && is_listed(&rules.stall_at) {
            return to.write_all(&buffer[..length - POSTGRES_SYNC_BYTES]).await;
        }
        if let Weather::Slow(longest) = weather {
            sleep(longest.mul_f64(luck)).await;
        }
        to.write_all(&buffer[..length]).await?;
    }
}
