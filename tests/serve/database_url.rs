//! A connection to the database is never less protected than its URL asks.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Command,
};

use slackwater::postgres::{Options, PrivatePostgres};

use super::refusals::assert_says;
use crate::harness::*;

fn serve(url: &str, data_dir: &tempfile::TempDir) -> Command {
    let mut command = slackwater(&["serve", "--listen", "127.0.0.1:0", "--database-url", url, "--data-dir"]);
    command.arg(data_dir.path().join("server")).env_remove("SSL_CERT_DIR");
    command
}

async fn works(command: &mut Command) {
    let mut server = Process::spawn(command);
    Api::new(&server.says("listening on ").await, "").visit("/readyz").await.expect(200);
}

#[tokio::test]
async fn a_protection_that_would_be_dropped_is_refused_with_its_cure() {
    let (dir, database) = (tempfile::tempdir().unwrap(), Database::create().await);
    let url = database.url.replace("sslmode=disable&", "");
    for (query, variable, parts) in [
        ("channel_binding=require", None, ["channel_binding in --database-url", "sslmode=verify-full"]),
        ("sslmdoe=require", None, ["sslmdoe", "correct its spelling"]),
        ("ssl=true", None, ["cannot connect", "does not support TLS"]),
        ("", Some(("PGCHANNELBINDING", "require")), ["the variable PGCHANNELBINDING", "sslmode=verify-full"]),
        ("", Some(("PGSSLMODE", "verify_full")), ["the variable PGSSLMODE", "verify-full"]),
    ] {
        assert_says(&Process::refusal(serve(&format!("{url}&{query}"), &dir).envs(variable)).await, &parts);
    }
    let harmless = "connect_timeout=10&channel_binding=prefer&target_session_attrs=read-write&pgbouncer=true";
    works(serve(&format!("{url}&{harmless}"), &dir).env("PGGSSENCMODE", "disable")).await;
}

#[tokio::test]
async fn a_database_is_reached_over_verified_tls() {
    let dir = tempfile::tempdir().unwrap();
    PrivatePostgres::start(dir.path(), &Options::default(), &[]).await.unwrap().stop().await;
    let (cluster, certified) = (
        dir.path().join("postgres/data"),
        rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap(),
    );
    for (name, content) in [
        ("server.crt", certified.cert.pem()),
        ("server.key", certified.signing_key.serialize_pem()),
        ("pg_hba.conf", "local all all trust\nhostssl all all 127.0.0.1/32 trust\n".to_owned()),
    ] {
        fs::write(cluster.join(name), content).unwrap();
        fs::set_permissions(cluster.join(name), fs::Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(cluster.join(name), Some(fs::metadata(&cluster).unwrap().uid()), None)
            .unwrap();
    }
    // Below the range from which the system hands out ports, so that no other test is given it.
    let port = (20_000 + std::process::id() % 9000..30_000)
        .find(|port| std::net::TcpListener::bind(format!("127.0.0.1:{port}")).is_ok())
        .unwrap();
    let settings = ["ssl=on", "listen_addresses=127.0.0.1", &format!("port={port}")];
    let postgres = PrivatePostgres::start(dir.path(), &Options::default(), &settings).await.unwrap();

    let at = |host: &str, query: &str| {
        serve(&format!("postgres://slackwater@{host}:{port}/postgres?{query}"), &dir)
    };
    let refusal =
        async |command: &mut Command, part: &str| assert_says(&Process::refusal(command).await, &[part]);
    let (own, other) = (cluster.join("server.crt"), dir.path().join("other.crt"));
    fs::write(&other, rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem())
        .unwrap();
    let [by_own, by_other] = [&own, &other].map(|file| format!("sslrootcert={}", file.display()));

    refusal(&mut at("localhost", &format!("sslmode=require&{by_other}")), "cannot trust").await;
    refusal(at("localhost", "sslmode=require").env("PGSSLROOTCERT", &other), "cannot trust").await;
    refusal(&mut at("localhost", "sslmode=disable"), "no encryption").await;
    refusal(&mut at("localhost", "sslmode=verify-full"), "sslrootcert=FILE").await;
    for query in
        ["sslmode=require", &format!("sslmode=require&{by_own}"), &format!("sslmode=verify-full&{by_own}")]
    {
        works(&mut at("localhost", query)).await;
    }
    works(at("localhost", "sslrootcert=system").env("SSL_CERT_FILE", &own)).await;

    // The system trusts the certificate, but it is for another name, and the URL names another authority.
    let mut impostor = at("127.0.0.1", &format!("sslmode=verify-ca&{by_other}"));
    refusal(impostor.env("SSL_CERT_FILE", &own), "set SSL_CERT_FILE to the file in sslrootcert").await;
    works(at("127.0.0.1", &format!("sslmode=verify-ca&{by_own}")).env("SSL_CERT_FILE", &own)).await;
    postgres.stop().await;
}
