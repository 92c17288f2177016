//! Tasks a second with Postgres some way off, beside the first release.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;

use super::{
    queue::{GROUP, rate},
    report::{Report, Target},
};
use crate::{
    executor::no_ops,
    server::{PROGRAM, Server},
};

const DELAY: Duration = Duration::from_millis(5);
const TASKS: u32 = 5000;

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let ours = Server::start_behind(Path::new(PROGRAM), delayed).await?;
    let released = match std::env::var_os("SLACKWATER_RELEASE") {
        Some(program) => Some(Server::start_behind(Path::new(&program), delayed).await?),
        None => None,
    };
    let job = no_ops(GROUP, TASKS);
    for _ in 0..report.runs {
        let theirs = match &released {
            Some(released) => Some(rate(released, 24, 1, &job).await?),
            None => None,
        };
        let what = "24 x 1 slot with 5 ms to Postgres against the first release, tasks/s";
        report.compare(what, rate(&ours, 24, 1, &job).await?, theirs, Target::AtLeast(3.0));
    }
    for server in released.into_iter().chain([ours]) {
        server.stop().await?;
    }
    Ok(())
}

/// The URL of a proxy to a private Postgres. It runs on threads, since Tokio rounds a sleep up to the millisecond.
fn delayed(database_url: &str) -> anyhow::Result<String> {
    let (url, listener) = (url::Url::parse(database_url)?, TcpListener::bind("127.0.0.1:0")?);
    let (_, dir) = url.query_pairs().find(|(name, _)| name == "host").context("it has no socket")?;
    let (socket, address) = (PathBuf::from(&*dir).join(".s.PGSQL.5432"), listener.local_addr()?);
    thread::spawn(move || listener.incoming().try_for_each(|client| relay(client?, &socket)));
    Ok(format!("postgres://{}@{address}{}?sslmode=disable", url.username(), url.path()))
}

fn relay(mut client: TcpStream, socket: &Path) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut postgres = UnixStream::connect(socket)?;
    let (mut from_postgres, mut to_client) = (postgres.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        io::copy(&mut from_postgres, &mut to_client).and(to_client.shutdown(Shutdown::Both))
    });

    // Each piece is late by the same time, however many are under way.
    let (sent, arriving) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = client.read(&mut buffer)
            && sent.send((Instant::now() + DELAY, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (at, piece) in arriving {
            thread::sleep(at.saturating_duration_since(Instant::now()));
            postgres.write_all(&piece)?;
        }
        postgres.shutdown(Shutdown::Both)
    });
    Ok(())
}
