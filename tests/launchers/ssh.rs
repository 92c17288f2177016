//! The example that starts executors over SSH, against a real sshd on loopback.

use std::{fs, process::Command};

use super::{contract, count_in, group_of, write_program};
use crate::harness::*;

/// It is the host `here`, and nothing listens at the host `down`.
struct Sshd {
    _process: Process,
    dir: tempfile::TempDir,
}

impl Sshd {
    async fn start() -> Self {
        let (dir, address) = (tempfile::tempdir().unwrap(), free_address());
        let (folder, (ip, port)) = (dir.path().display(), address.split_once(':').unwrap());
        for key in ["host", "user"] {
            succeed(
                Command::new("ssh-keygen")
                    .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                    .arg(dir.path().join(key)),
                "",
            );
        }
        let server = format!(
            "ListenAddress {address}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none
             StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM yes\nSetEnv HOME={folder}"
        );
        let client = format!(
            "Host down\nPort 9\nHost *\nHostName {ip}\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes
             StrictHostKeyChecking accept-new\nUserKnownHostsFile {folder}/known\nLogLevel ERROR\nKexAlgorithms curve25519-sha256"
        );
        fs::write(dir.path().join("server"), server)
            .and(fs::write(dir.path().join("client"), client))
            .unwrap();
        fs::create_dir_all("/run/sshd").unwrap();
        let process = Process::spawn(
            Command::new("/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(dir.path().join("server")),
        );
        until("sshd listens", async || process.stderr().contains("listening")).await;
        Self { _process: process, dir }
    }

    fn launcher(&self, program: &str, hosts: &[&str]) -> Value {
        let path = |name| self.dir.path().join(name).display().to_string();
        let example = repository().join("examples/python/ssh_launcher.py").display().to_string();
        let run = |words: &[&str]| {
            let options =
                ["--ssh-config", &path("client"), "--notes", &path("notes"), "--folder", &path("remote")];
            json!([&[&*example][..], &options, words].concat())
        };
        json!({ "kind": "script", "start": run(&[&["start", "--program", program], hosts].concat()), "stop": run(&["stop"]), "list": run(&["list"]) })
    }

    fn count_left(&self) -> usize {
        let installations = fs::read_dir(self.dir.path().join("remote")).into_iter().flatten().flatten();
        installations.map(|installation| count_in(&installation.path())).sum()
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        end_executors(&self.dir.path().join("remote"));
    }
}

#[tokio::test]
#[ignore = "needs root, sshd and Python, which .ci/run installs"]
async fn the_ssh_example_keeps_the_contract_and_works_around_a_machine_that_is_down() {
    let (sshd, mut app) = (Sshd::start().await, TestApp::start(&contract::FLAGS).await);
    let program = app.path("it's broken");
    write_program(&program, contract::BREAKS);
    let broken = sshd.launcher(program.to_str().unwrap(), &["here"]);
    contract::check(&mut app, sshd.launcher(BINARY, &["here"]), broken, || sshd.count_left()).await;

    app.put("/groups/g", group_of(sshd.launcher(BINARY, &["down"]), json!({}))).await.expect(200);
    let job = app.submit_stage(json!({ "command": ["echo", "at last"] })).await;
    launch_error(&app, "port 9: Connection refused").await;
    app.patch("/groups/g", json!({ "launcher": sshd.launcher(BINARY, &["down", "here"]) })).await.expect(200);
    assert_eq!(app.result(&job).await, "at last\n");
}
