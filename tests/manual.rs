//! The manual says what is so.

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::harness::*;

pub fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

pub fn blocks(page: &str, language: &str) -> String {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")))
        .collect()
}

/// Ends a page's server and its executors, if it has not got as far as doing so itself.
struct Home(tempfile::TempDir);

impl Drop for Home {
    fn drop(&mut self) {
        end_executors(self.0.path());
    }
}

/// What `script` prints for somebody who has only just installed the program.
async fn follow(script: &str, home: &Home) -> String {
    let (address, programs) = (free_address(), std::path::Path::new(BINARY).parent().unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", &script.replace("127.0.0.1:7420", &address)]);
    shell.current_dir(&home.0).env_clear().env("HOME", home.0.path()).stdin(Stdio::null());
    shell.env("SLACKWATER_LISTEN", &address).env("SLACKWATER_URL", format!("http://{address}"));
    shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    let mut shell = Process::spawn(shell.env("SLACKWATER_POSTGRES_PATH", postgres_binaries()));
    assert!(shell.exit().await.success(), "{}", shell.stdout());
    shell.stdout()
}

/// Returns what it prints beyond that.
async fn prints_what_it_says_and_leaves_nothing(name: &str) -> String {
    let (page, home) = (page(name), Home(tempfile::tempdir().unwrap()));
    let said = follow(&blocks(&page, "sh"), &home).await;
    until("nothing is left", async || processes_mentioning(home.0.path()).is_empty()).await;
    said.strip_prefix(&blocks(&page, "text")).unwrap_or_else(|| panic!("{said}")).to_owned()
}

#[tokio::test]
#[ignore = "needs curl and jq, which .ci/run installs"]
async fn the_walk_through_prints_what_it_says() {
    assert_eq!(prints_what_it_says_and_leaves_nothing("walkthrough.md").await, "");
}

#[tokio::test]
async fn the_guide_to_the_shell_prints_what_it_says() {
    assert!(prints_what_it_says_and_leaves_nothing("guides/shell.md").await.contains("Slot-hours by owner"));
}

/// Its first commands are those of `scripts/check-install` and `.ci/run`.
#[tokio::test]
async fn the_readmes_commands_work() {
    let (script, home) = (blocks(&page("../README.md"), "sh"), Home(tempfile::tempdir().unwrap()));
    let (elsewhere, script) = script.split_at(script.find("slackwater serve").unwrap());
    let scripts = [page("../scripts/check-install"), page("../.ci/run")].concat();
    for command in elsewhere.lines().map(|line| line.split('#').next().unwrap().trim()) {
        assert!(scripts.contains(command), "{command}");
    }
    fs::create_dir(home.0.path().join("docs")).unwrap();
    fs::write(home.0.path().join("docs/a.md"), "the whole tide").unwrap();
    let said = follow(&format!("{script}kill $!; wait"), &home).await;
    assert!(said.contains("\n3 docs/a.md\n"), "{said}");
}

#[test]
fn the_contents_lead_to_every_page() {
    let (docs, contents) = (repository().join("docs"), page("README.md"));
    for file in files_under(&docs).iter().filter(|file| file.extension().unwrap() == "md") {
        let name = file.strip_prefix(&docs).unwrap().display().to_string();
        assert!(name == "README.md" || contents.contains(&format!("]({name})")), "{name}");
    }
}

#[test]
fn the_page_of_settings_has_every_flag_of_a_service_and_every_field_of_a_group() {
    let mut names = Vec::new();
    for command in [&["serve", "--help"][..], &["executor", "start", "--help"]] {
        let help = String::from_utf8(slackwater(command).output().unwrap().stdout).unwrap();
        names.extend(
            help.lines()
                .filter_map(|line| line.strip_prefix("      --")?.split(' ').next())
                .map(|flag| format!("--{flag}")),
        );
    }
    let document: Value = serde_json::from_str(&slackwater::openapi_json().unwrap()).unwrap();
    for schema in [
        "GroupSpec",
        "AllocationSpec",
        "Schedule",
        "OwnerCaps",
        "DataSpec",
        "LocalLauncher",
        "KubernetesLauncher",
        "SlurmLauncher",
        "ScriptLauncher",
    ] {
        names.extend(
            document["components"]["schemas"][schema]["properties"].as_object().unwrap().keys().cloned(),
        );
    }
    assert!(names.len() > 50);
    let settings = page("settings.md");
    names.retain(|name| name != "--json" && !settings.contains(&format!("`{name}`")));
    assert_eq!(names, [""; 0]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = repository();
    let others = ["README.md", "CONTRIBUTING.md", "examples/README.md", "benchmarks/README.md"]
        .map(|name| root.join(name));
    for file in files_under(&root.join("docs"))
        .into_iter()
        .chain(others)
        .filter(|file| file.extension().unwrap() == "md")
    {
        let content = fs::read_to_string(&file).unwrap();
        for link in content
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let is_anchor = |line: &str| {
                let heading = line
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', '?'], "");
                line.starts_with('#') && heading == anchor
            };
            let is_there = target.exists()
                && (anchor.is_empty() || fs::read_to_string(&target).unwrap().lines().any(is_anchor));
            assert!(is_there, "{link} in {}", file.display());
        }
    }
}

#[test]
fn every_source_file_that_the_architecture_names_exists() {
    let page = page("architecture.md");
    let named = Vec::from_iter(page.split('`').filter(|text| text.ends_with(".rs")));
    assert!(named.len() > 20);
    let exists =
        |file: &str| ["", "crates/planner/src"].iter().any(|dir| repository().join(dir).join(file).exists());
    assert_eq!(named.into_iter().find(|file| !exists(file)), None);
}
