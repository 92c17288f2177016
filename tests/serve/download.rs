//! A machine without Postgres, and a mirror on loopback.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha256};
use slackwater::postgres::archive_name;
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;
use tower_http::services::ServeDir;

use super::first_start::{kill_once, names};
use crate::harness::*;

struct Machine {
    dir: TempDir,
    mirror_url: String,
    _mirror: AbortOnDropHandle<std::io::Result<()>>,
}

impl Machine {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        // Under root, Postgres runs as another user, who must be able to reach the cache.
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mirror_url = format!("http://{}", listener.local_addr().unwrap());
        let files = axum::Router::new().fallback_service(ServeDir::new(dir.path().join("mirror")));
        Self {
            dir,
            mirror_url,
            _mirror: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, files).into_future())),
        }
    }

    fn publish(&self, archive: &[u8], checksum_of: &[u8]) {
        let release = self.dir.path().join("mirror").join(archive_name().split('-').nth(1).unwrap());
        let file = format!("{}.tar.gz", archive_name());
        fs::create_dir_all(&release).unwrap();
        fs::write(release.join(&file), archive).unwrap();
        fs::write(
            release.join(format!("{file}.sha256")),
            format!("{}  {file}\n", hex::encode(Sha256::digest(checksum_of))),
        )
        .unwrap();
    }

    fn serve(&self) -> Command {
        let mut command =
            slackwater(&["serve", "--listen", "127.0.0.1:0", "--postgres-mirror", &self.mirror_url]);
        command
            .arg("--postgres-path")
            .arg(self.dir.path().join("nowhere"))
            .arg("--data-dir")
            .arg(self.dir.path().join("data"));
        command.env("XDG_CACHE_HOME", self.dir.path().join("cache")).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// The last line of a failed start, which must have cached nothing.
    async fn failure(&self) -> String {
        let mut server = Process::spawn(&mut self.serve());
        assert_eq!(server.exit().await.code(), Some(1));
        assert_eq!(files_under(&self.dir.path().join("cache")).len(), 0);
        server.stderr().lines().last().unwrap().to_owned()
    }
}

/// Laid out like a release. Its programs pass on to the real ones that the other tests use, and `padding` more take time to unpack.
fn archive(padding: usize) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for program in
        ["postgres", "initdb"].map(String::from).into_iter().chain((0..padding).map(|it| it.to_string()))
    {
        let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", postgres_binaries().join(&program).display());
        let mut header = tar::Header::new_gnu();
        header.set_size(script.len() as u64);
        header.set_mode(0o755);
        archive
            .append_data(&mut header, format!("{}/bin/{program}", archive_name()), script.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[tokio::test]
async fn postgres_is_downloaded_once_and_then_used() {
    let machine = Machine::new().await;
    machine.publish(&archive(0), &archive(0));
    for is_first in [true, false] {
        let mut server = Process::spawn(&mut machine.serve());
        Api::new(&server.says("listening on ").await, "").visit("/readyz").await.expect(200);
        assert_eq!(server.stderr().contains("downloading"), is_first);
        server.signal(nix::sys::signal::Signal::SIGTERM);
        assert!(server.exit().await.success());
    }
}

#[tokio::test]
async fn without_postgres_or_a_download_one_line_says_how_to_install_it() {
    let machine = Machine::new().await;
    let line = Process::refusal(&mut machine.serve()).await;
    assert!(
        ["is not installed", "answered 404", "install it with `", "--database-url"]
            .iter()
            .all(|part| line.contains(part)),
        "{line}"
    );
}

#[tokio::test]
async fn a_damaged_download_is_not_kept() {
    let machine = Machine::new().await;
    machine.publish(&archive(0), b"something else");
    assert!(machine.failure().await.contains("does not match its checksum"));
    machine.publish(b"not an archive", b"not an archive");
    assert!(machine.failure().await.contains("cannot unpack it"));
}

#[tokio::test]
async fn a_download_that_is_killed_is_finished_by_the_next_start_and_leaves_nothing() {
    let (machine, archive) = (Machine::new().await, archive(300));
    machine.publish(&archive, &archive);
    let cache = machine.dir.path().join("cache/slackwater");
    kill_once(&mut machine.serve(), || !names(&cache).is_empty()).await;
    let mut server = Process::spawn(&mut machine.serve());
    server.says("Sign in once with ").await;
    assert_eq!(names(&cache), [archive_name()]);
    server.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(server.exit().await.success());
}
