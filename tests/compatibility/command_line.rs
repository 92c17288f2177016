//! The command line of one version against the server of another.

use std::{collections::BTreeSet, fs, path::Path};

use super::{
    installation::Installation,
    release::{Release, command, output_of, todays_binary},
};
use crate::harness::*;

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn a_released_command_line_works_for_todays_server() {
    for release in Release::all() {
        let site = Installation::start(todays_binary()).await;
        Tour { site: &site, binary: &release.binary() }.take().await;
        site.assert_sound().await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn todays_command_line_works_for_a_released_server() {
    for release in Release::all() {
        Tour { site: &Installation::start(&release.binary()).await, binary: todays_binary() }.take().await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn a_dry_run_never_makes_a_released_server_act() {
    for release in Release::all() {
        let site = Installation::start(&release.binary()).await;
        site.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
        let job = site.submit_stage(json!({ "command": ["true"] })).await;
        let id = job.replace("/jobs/", "");
        for line in
            [format!("job cancel {id}"), format!("job release {id} --force"), "group delete g --force".into()]
        {
            let arguments = Vec::from_iter(line.split(' ').chain(["--dry-run"]));
            site.command(todays_binary(), &arguments).output().unwrap();
            assert_eq!(site.read(&job).await["state"], "running", "{line}");
        }
    }
}

#[test]
#[ignore = "needs scripts/build-releases"]
fn every_released_subcommand_flag_and_variable_is_still_there() {
    let todays = names_in_help(todays_binary(), &[]);
    for release in Release::all() {
        let released = names_in_help(&release.binary(), &[]);
        for sample in ["job cancel --grace", "run -j", "serve SLACKWATER_LISTEN"] {
            assert!(released.contains(sample), "{sample} is not among {released:?}");
        }
        let gone = Vec::from_iter(released.difference(&todays));
        assert!(gone.is_empty(), "gone since {release}: {gone:?}");
    }
}

/// Each subcommand under `path` with each of its flags and variables, as in `job cancel --grace`.
fn names_in_help(binary: &Path, path: &[&str]) -> BTreeSet<String> {
    let help = command(binary, path).arg("--help").env("COLUMNS", "1000").output().unwrap().stdout;
    let (help, mut names) = (String::from_utf8(help).unwrap(), BTreeSet::from([path.join(" ")]));
    let flags = help.lines().flat_map(|line| {
        line.split_whitespace()
            .take_while(|word| word.starts_with('-'))
            .map(|flag| flag.trim_end_matches(','))
    });
    let variables = help.split("[env: ").skip(1).filter_map(|rest| rest.split(['=', ']']).next());
    names.extend(flags.chain(variables).map(|name| [path, &[name]].concat().join(" ")));

    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()) {
        if !matches!(name, "" | "help") {
            names.extend(names_in_help(binary, &[path, &[name]].concat()));
        }
    }
    names
}

/// Every subcommand that talks to a server.
struct Tour<'a> {
    site: &'a Installation,
    binary: &'a Path,
}

impl Tour<'_> {
    async fn exits(&self, code: i32, line: &str) -> String {
        output_of(&mut self.site.command(self.binary, &Vec::from_iter(line.split(' '))), code).await
    }

    async fn run(&self, line: &str) -> String {
        self.exits(0, line).await
    }

    async fn shows(&self, line: &str, expected: &str) {
        let shown = self.run(line).await;
        assert!(shown.contains(expected), "`{line}` does not show {expected:?}:\n{shown}");
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.site.path(name), content).unwrap();
    }

    async fn take(&self) {
        self.groups().await;
        self.runs().await;
        let job = self.jobs().await;
        self.executors().await;
        self.datasets(&job).await;

        self.shows("events --group g --kind job_failed", "job_failed").await;
        let token: Value =
            serde_json::from_str(&self.run("token create ci --role client -g g --json").await).unwrap();
        self.shows("token list", "client").await;
        self.run(&format!("token revoke {}", text(&token["id"]))).await;
        self.exits(4, &format!("job list --token {}", text(&token["token"]))).await;
        self.exits(5, "group delete g").await;
        self.run("group delete g --force").await;
        self.exits(3, "group get g").await;
    }

    async fn groups(&self) {
        self.write("g.yaml", "launcher: {kind: local}\ndata: {result_ttl: 1h}");
        self.shows("group apply g.yaml", "Created group g.").await;
        self.run("group set g executor_parallelism=2 enabled=false").await;
        self.exits(2, "group set g executor_parallelism=0").await;
        self.write("g.json", &self.run("group get g --json").await);
        self.shows("group apply g.json --dry-run", "It is valid.").await;
        self.shows("group get g", "data.result_ttl").await;
        self.shows("group pause g", "Paused").await;
        self.shows("group resume g", "Resumed").await;
        self.run("group launch g --count 2").await;
        self.site.settles_at(2).await;
        self.shows("group status g", "4 active").await;
        self.shows("group list", "default").await;
        self.shows("group history g", "CAPACITY").await;
    }

    async fn runs(&self) {
        self.write("items", "ebb\nflood\n");
        assert_eq!(
            self.run("run -g g -a items -j 2 --timeout 1min -e A=1 -- echo {index} {item}").await,
            "0 ebb\n1 flood"
        );
        self.write("ebb", "low\n");
        assert_eq!(self.exits(1, "run -g g -a items -- cat").await, "low");
        self.write("flood", "high\n");
        let failed = self.site.list("/jobs?state=failed").await.remove(0);
        assert_eq!(self.run(&format!("run --resume {}", text(&failed["id"]))).await, "low\nhigh");
    }

    async fn jobs(&self) -> String {
        let stage =
            json!({ "name": "s", "command": ["cat", "slack"], "cwd": self.site.path(""), "max_attempts": 1 });
        self.write("job.json", &json!({ "stages": [stage] }).to_string());
        let job = self.exits(1, "job submit job.json --group g --idempotency-key key --wait").await;
        self.shows(&format!("job tasks {job} --state failed"), "failed").await;
        self.shows(&format!("job log {job}"), "slack").await;
        let attempts = self.site.attempts(&format!("/jobs/{job}")).await;
        self.shows(&format!("job attempt {}", text(&attempts[0]["id"])), "failed").await;

        self.write("slack", "water\n");
        self.run("group pause g").await;
        self.shows(&format!("job retry {job}"), "running").await;
        self.shows(&format!("job cancel {job}"), "cancelled").await;
        self.run("group resume g").await;
        self.shows(&format!("job retry {job} --wait"), "succeeded").await;
        self.shows(&format!("job wait {job}"), "succeeded").await;
        self.shows(&format!("job get {job} --watch"), "succeeded").await;
        self.shows("job list --group g --state succeeded", &job).await;
        assert_eq!(self.run(&format!("job result {job}")).await, "water");
        job
    }

    async fn executors(&self) {
        let paths = self.site.settles_at(2).await;
        let [first, second] = [0, 1].map(|position| paths[position].replace("/executors/", ""));
        self.shows("executor list --group g", &first).await;
        self.shows(&format!("executor drain {first} --dry-run"), "TO MOVE").await;
        self.run(&format!("executor drain {first} --timeout 5min --wait")).await;
        self.shows(&format!("executor get {first}"), "gone").await;
        // It has the only copy of a result, so it stays.
        self.run(&format!("executor drain {second}")).await;
        self.shows(&format!("executor undrain {second}"), "active").await;
    }

    async fn datasets(&self, job: &str) {
        let dataset = self.site.dataset_of(&format!("/jobs/{job}"), 0).await.replace("/datasets/", "");
        self.shows(&format!("dataset list --job {job}"), &dataset).await;
        self.shows(&format!("dataset get {dataset}"), "complete").await;
        self.shows(&format!("dataset partitions {dataset}"), "EXECUTORS").await;
        assert_eq!(self.run(&format!("dataset read {dataset}")).await, "water");
        self.run(&format!("dataset keep {dataset} --ttl never")).await;
        let hold = self.run(&format!("dataset hold {dataset} --ttl 1h")).await;
        assert_eq!(self.run(&format!("dataset hold {dataset} --ttl 2h --renew {hold}")).await, hold);
        self.shows(&format!("dataset holds {dataset}"), &hold).await;
        self.shows(&format!("dataset release {dataset}"), "release pending").await;
        self.run(&format!("dataset unhold {dataset} {hold}")).await;
        self.shows(&format!("job release {job} --wait"), "released").await;
        self.exits(3, &format!("job result {job}")).await;

        self.run("group launch g").await;
        let spare = self.site.settles_at(2).await.remove(1).replace("/executors/", "");
        self.run(&format!("executor stop {spare}")).await;
    }
}
