use std::{fs, path::Path, process::Command};

use crate::harness::*;

/// Writes a new certificate and its key, and returns the certificate.
fn certify(dir: &Path) -> String {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(dir.join("key.pem"), certified.signing_key.serialize_pem()).unwrap();
    fs::write(dir.join("cert.pem"), certified.cert.pem()).unwrap();
    certified.cert.pem()
}

fn serve(dir: &Path, database: &Database) -> Command {
    let mut command = slackwater(&["serve", "--listen", "127.0.0.1:0", "--database-url", &database.url]);
    command.args(["--data-dir", "data", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]).current_dir(dir);
    command.env("SLACKWATER_ADMIN_TOKEN", ADMIN_TOKEN).env("SSL_CERT_FILE", dir.join("cert.pem"));
    command
}

fn trusting(url: &str, certificate: &str) -> Api {
    let root = reqwest::Certificate::from_pem(certificate.as_bytes()).unwrap();
    let http =
        slackwater_client::http_builder(true).no_proxy().tls_certs_only([root]).pool_max_idle_per_host(0);
    Api { http: http.build().unwrap(), ..Api::new(url, ADMIN_TOKEN) }
}

#[tokio::test]
async fn a_job_runs_over_https_and_a_renewed_certificate_is_taken_up() {
    let (dir, database) = (tempfile::tempdir().unwrap(), Database::create().await);
    let certificate = certify(dir.path());
    let mut server = Process::spawn(&mut serve(dir.path(), &database));
    let url = server.says("listening on ").await;
    let api = trusting(&url, &certificate);
    assert!(api.http.get(url.replace("https:", "http:")).send().await.is_err());
    assert!(api.visit("/sign-in").await.header("set-cookie").contains("Secure"));

    api.put("/groups/g", local_group(json!({}))).await.expect(201);
    let job = api.submit_stage(json!({ "command": ["echo", "secure"] })).await;
    assert_eq!(api.result(&job).await, "secure\n");
    api.delete(&format!("{job}/data")).await.expect(202);
    api.settles_at(0).await;

    fs::write(dir.path().join("cert.pem"), "half written").unwrap();
    until("the fault shows", async || api.visit("/readyz").await.text().contains("certificate")).await;
    let renewed = trusting(&url, &certify(dir.path()));
    until("the new one is served", async || renewed.http.get(&url).send().await.is_ok()).await;
}

#[tokio::test]
async fn files_that_will_not_do_are_named() {
    let (dir, database) = (tempfile::tempdir().unwrap(), Database::create().await);
    let refusal = async || Process::refusal(&mut serve(dir.path(), &database)).await;
    assert!(refusal().await.contains("cannot read --tls-cert cert.pem"));
    let first = certify(dir.path());
    certify(dir.path());
    fs::write(dir.path().join("cert.pem"), first).unwrap();
    assert!(refusal().await.contains("--tls-key must be the key of --tls-cert"));
    fs::write(dir.path().join("key.pem"), "").unwrap();
    assert!(refusal().await.contains("--tls-key must be a PEM file"));
}
