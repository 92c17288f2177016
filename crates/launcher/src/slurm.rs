//! Executors as Slurm allocations, through `sbatch`, `squeue` and `scancel`.
//!
//! A job is named by its installation and its executor, and is only ever found or cancelled by that name. Its folder is
//! made before `sbatch` runs, and `sbatch` never runs for an executor that has one, so nothing is submitted twice.

mod queue;
mod submission;

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, File},
    io,
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use slackwater_model::{Duration, ExecutorId, LauncherSpec};
use tokio::{
    process::Command,
    sync::{Mutex, Semaphore, mpsc::UnboundedSender},
    time::Instant,
};

use crate::{
    Error, Launch, Launcher, News, Report,
    program::{self, Failure},
    roster::{Roster, Source},
};

/// Slurm's commands give up on a silent controller by themselves, well within this.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
/// An executor that is told to stop exits by itself, and its job is then on record as completed and not as cancelled.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);
/// Beside the root. While launches fail, it is the whole output of one that did.
const LAST_OUTPUT: &str = "slurm-last-output.log";
const CANCELS_AT_ONCE: usize = 4;
/// What Slurm's commands need, and what `module` and an activated environment need in a job.
const INHERITED: &[&str] = &[
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SBATCH_ACCOUNT",
    "SBATCH_PARTITION",
    "SBATCH_QOS",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "BASH_FUNC_*",
    "MODULE*",
    "LOADEDMODULES",
    "_LMFILES_",
    "__MODULES_*",
    "LMOD_*",
    "__LMOD_*",
    "_ModuleTable*",
];
/// With one of these, the controller may have had the request all the same.
const NO_ANSWER: [&str; 5] = ["timed out", "Unable to contact", "Zero Bytes", "Communication", "Connection"];

pub struct SlurmLauncher {
    jobs: Arc<Jobs>,
    bundled_command: Vec<OsString>,
    roster: Roster,
    /// Held while `sbatch` runs, so that one runs at a time.
    last_failure: Mutex<Option<(Instant, LauncherSpec, Error)>>,
    cancels: Semaphore,
}

/// The jobs of this installation and this user.
struct Jobs {
    root: PathBuf,
    prefix: String,
    user: String,
}

impl SlurmLauncher {
    /// Keeps each job's output under `root`, which its node must be able to write.
    pub fn new(
        root: PathBuf,
        installation: &str,
        bundled_command: Vec<OsString>,
        every: std::time::Duration,
        reports: UnboundedSender<Report>,
    ) -> Self {
        let folders = fs::read_dir(&root).into_iter().flatten().flatten();
        let known = folders.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let user = nix::unistd::getuid().to_string();
        let jobs = Arc::new(Jobs { root, prefix: format!("slackwater-{installation}-"), user });
        let roster = Roster::new(jobs.clone(), every, reports, known);
        Self {
            jobs,
            bundled_command,
            roster,
            last_failure: Mutex::default(),
            cancels: Semaphore::new(CANCELS_AT_ONCE),
        }
    }

    /// Whether it knows of any job, without asking Slurm.
    pub fn has_jobs(&self) -> bool {
        !self.roster.is_empty()
    }

    async fn submit(&self, launch: &Launch) -> Result<String, Failure> {
        let (executor, mut sbatch) = (launch.executor, command("sbatch"));
        sbatch.args(submission::arguments(launch, &self.jobs.name(executor), &self.jobs.output(executor)));
        // In the environment, which neither `ps` nor Slurm shows to others.
        sbatch.envs(launch.remote_variables());
        sbatch
            .current_dir(std::env::home_dir().filter(|home| home.is_dir()).unwrap_or(self.jobs.root.clone()));
        program::run(sbatch, submission::script(&launch.spec, &self.bundled_command).as_bytes(), CALL_TIMEOUT)
            .await
    }
}

fn command(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env_clear().envs(program::inherited(INHERITED));
    command
}

fn may_have_worked(failure: &Failure) -> bool {
    match failure {
        Failure::NotRun(_) => false,
        Failure::Exited(status, said) => {
            status.code().is_none() || NO_ANSWER.iter().any(|words| said.contains(words))
        }
        Failure::TimedOut(..) => true,
    }
}

impl Jobs {
    fn name(&self, executor: ExecutorId) -> String {
        format!("{}{executor}", self.prefix)
    }

    fn folder(&self, executor: ExecutorId) -> PathBuf {
        self.root.join(executor.to_string())
    }

    fn output(&self, executor: ExecutorId) -> PathBuf {
        self.folder(executor).join("output.log")
    }

    fn create_folder(&self, executor: ExecutorId) -> Result<(), Error> {
        let created =
            fs::create_dir_all(self.folder(executor)).and_then(|()| File::open(&self.root)?.sync_all());
        created.map_err(|error| Error(format!("cannot create {}: {error}", self.folder(executor).display())))
    }

    fn remove_folder(&self, executor: ExecutorId) -> Result<(), Error> {
        match fs::remove_dir_all(self.folder(executor)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Error(format!("cannot remove {}: {error}", self.folder(executor).display())))
            }
            _ => Ok(()),
        }
    }

    /// Follows the words on how a job that has run has ended.
    fn last_words(&self, executor: ExecutorId) -> String {
        match File::open(self.output(executor)) {
            Ok(output) => program::last_lines(&program::tail(output))
                .map(|lines| format!(": {lines}"))
                .unwrap_or_default(),
            Err(_) => {
                format!(", and left no output: its node must be able to write to {}", self.root.display())
            }
        }
    }
}

#[async_trait]
impl Source for Jobs {
    async fn look(&self) -> Result<HashMap<ExecutorId, News>, Error> {
        let mut squeue = command("squeue");
        squeue.args(queue::ARGUMENTS).arg(format!("--user={}", self.user));
        let printed = program::run(squeue, b"", CALL_TIMEOUT).await;
        let printed = printed.map_err(|failure| Error(failure.describe("squeue", str::to_owned)))?;
        let mut jobs = queue::read(&printed, &self.prefix)?;
        // Slurm lists what has ended for some minutes more. Without its folder, that has been seen to.
        jobs.retain(|job| !job.is_over() || self.folder(job.executor).exists());
        Ok(jobs.iter().map(|job| (job.executor, job.news(|| self.last_words(job.executor)))).collect())
    }

    fn ending(&self, executor: ExecutorId, was_listed: bool) -> Option<String> {
        self.folder(executor).exists().then(|| match was_listed || self.output(executor).exists() {
            true => format!("is no longer known to Slurm{}", self.last_words(executor)),
            false => "never reached Slurm's queue".to_owned(),
        })
    }
}

#[async_trait]
impl Launcher for SlurmLauncher {
    async fn launch(&self, launch: Launch) -> Result<(), Error> {
        let (executor, asked_at) = (launch.executor, Instant::now());
        if self.jobs.folder(executor).exists() {
            self.roster.expect(executor, None);
            return Ok(());
        }
        let mut last_failure = self.roster.wait_for_turn(executor, self.last_failure.lock()).await;
        // Those that were launched together would all meet the same limit, or the same silence.
        if let Some((.., error)) =
            last_failure.as_ref().filter(|(at, spec, _)| *at > asked_at && *spec == launch.spec)
        {
            return Err(error.clone());
        }
        self.jobs.create_folder(executor)?;
        let why = match self.submit(&launch).await {
            // Sites have it print notices too. The id is followed by the cluster's name, if there are several.
            Ok(printed) => queue::waiting(
                printed.trim().rsplit('\n').next().and_then(|it| it.split(';').next()).unwrap_or_default(),
                "",
            ),
            Err(failure) => {
                let error = Error(failure.describe("sbatch", |said| launch.without_token(said)));
                *last_failure = Some((Instant::now(), launch.spec.clone(), error.clone()));
                if !may_have_worked(&failure) {
                    return self.jobs.remove_folder(executor).and(Err(error));
                }
                format!("is being looked for in Slurm's queue, since {error}")
            }
        };
        self.roster.expect(executor, Some(News::Pending(why)));
        Ok(())
    }

    async fn stop(&self, executor: ExecutorId) -> Result<(), Error> {
        if !self.jobs.folder(executor).exists() && !self.roster.knows(executor) {
            return Ok(());
        }
        if self.jobs.output(executor).exists() {
            tokio::time::sleep(TIME_TO_EXIT.to_std()).await;
        }
        let (_turn, mut scancel) = (self.cancels.acquire().await, command("scancel"));
        scancel.args([format!("--name={}", self.jobs.name(executor)), format!("--user={}", self.jobs.user)]);
        let cancelled = program::run(scancel, b"", CALL_TIMEOUT).await;
        cancelled.map_err(|failure| Error(failure.describe("scancel", str::to_owned)))?;
        // There is none if the job has not run.
        let _ = fs::rename(self.jobs.output(executor), self.jobs.root.with_file_name(LAST_OUTPUT));
        self.jobs.remove_folder(executor)?;
        self.roster.forget(executor);
        Ok(())
    }

    async fn list(&self) -> Result<Vec<ExecutorId>, Error> {
        self.roster.executors().await
    }
}
