//! Getting a new run's job going.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use slackwater_client::{Client, Error};
use slackwater_model::{
    Duration, Job, JobSpec, LauncherSpec, Lifetime, OnFailure, RetryChanges, StageSpec, limits,
    text::clean_head, words,
};
use uuid::Uuid;

use super::{
    Options, command,
    environment::{self, Place},
    feed::Feed,
    nesting,
    result_files::ResultFiles,
    transfer,
};
use crate::{
    commands::jobs::mending::unless_empty,
    failure::{Exit, note},
    files::items::{self, Items, List},
    labels,
    session::through_outage,
    stage_files,
};

const STAGE: &str = "run";
const KEY_PREFIX: &str = "run-";
const KEPT_FOR: Lifetime = Lifetime::For(Duration::from_mins(24 * 60));

/// A job, and the rest of its list unless it has all.
pub(super) type WithFeed<T> = (T, Option<Feed>);

/// `None` if there is nothing to run. What can be refused is, before the items are waited for.
pub(super) async fn prepare(
    client: &Client,
    options: &Options,
    is_server_local: bool,
) -> anyhow::Result<Option<WithFeed<JobSpec>>> {
    let mut stage = StageSpec::new(
        STAGE,
        command::for_items(options, options.csv || options.tsv, options.max_args.is_some())?,
    );
    (stage.timeout, stage.max_attempts, stage.output) =
        (options.timeout, options.attempts.or(Some(1)), Some(!options.no_output));
    stage.tolerate = options.tolerate;
    stage.resources = options.needs.resources();
    stage.worker = options.worker.then_some(true);
    stage.ok_exit_codes = unless_empty(&Vec::from_iter(options.ok_exit_codes.iter().copied().map(u32::from)));
    if options.skips.changes() != RetryChanges::default() {
        return Err(Exit::Invalid
            .with("--skip and its kin are for --resume; leave the items out of the list instead"));
    }
    stage.batched = options.max_args.map(|_| true);
    command::check(&stage)?;
    let to_tasks = to_tasks(options)?;
    if options.items.is_none() && io::stdin().is_terminal() {
        return Err(Exit::Invalid.with(
            "give the items on standard input, as in `ls | slackwater run -- wc -l`, or with --items FILE",
        ));
    }

    let group = client.group(&options.group).await?;
    let place = match group.effective.launcher {
        _ if stage.resources.is_some()
            && group
                .effective
                .pools
                .iter()
                .any(|it| it.launcher.kind() != group.effective.launcher.kind()) =>
        {
            Place::Elsewhere
        }
        LauncherSpec::Local { .. } if is_server_local => Place::ThisMachine,
        // The nodes of a cluster share their files with its login node.
        LauncherSpec::Local { .. } | LauncherSpec::Slurm { .. } => Place::ServersMachine,
        _ => Place::Elsewhere,
    };
    stage.cwd = environment::directory(options, place)?.filter(|_| !options.transfer);
    stage.env = Some(environment::variables(options, place)?);

    let list = open_list(options)?;
    let (is_file, (columns, items)) = (list.is_file, list.read(options.format())?);
    if let Some(columns) = columns {
        command::check_columns(options, &columns)?;
        stage.columns = Some(columns);
        command::check(&stage)?;
    }
    let (items, feed) = match to_tasks(items) {
        items if is_file || options.transfer => (items.collect::<anyhow::Result<_>>()?, None),
        items => {
            let mut feed = Feed::start(move || Ok(items))?;
            (feed.first().await?, (!feed.has_ended).then_some(feed))
        }
    };
    stage.open = feed.as_ref().map(|_| true);
    if items.is_empty() {
        return Ok(None);
    }
    if !options.with.is_empty() {
        stage.files = Some(stage_files::send(client, &options.group, Path::new(""), &options.with).await?);
    }
    if options.transfer {
        transfer::send_files(client, &options.group, &items, KEPT_FOR, &mut stage).await?;
    }
    let policy = group.effective.dynamic_allocation;
    if let Some(max) = policy.max_parallelism.filter(|max| policy.enabled && options.jobs > Some(*max)) {
        let name = &group.name;
        note(format!(
            "group {name} grows to {}; `slackwater group set {name} max_parallelism=N` changes that",
            words::count(max, "slot")
        ));
    }

    let mut spec = JobSpec::new(&options.group, vec![stage.with_items(items)]);
    let of_command = || clean_head(&words::command_line(&options.command), limits::LABEL_BYTES);
    let name = options.name.clone().unwrap_or_else(of_command);
    spec.name = nesting::marked(client, &options.group, &name).await.or(Some(name));
    spec.labels = options.labels.given();
    let on_failure = if options.halt { OnFailure::Stop } else { OnFailure::Continue };
    (spec.max_running, spec.on_failure, spec.result_ttl) = (options.jobs, Some(on_failure), Some(KEPT_FOR));
    Ok(Some((spec, feed)))
}

pub(super) fn open_list(options: &Options) -> anyhow::Result<List> {
    List::open(options.items.as_deref().unwrap_or(Path::new("-")))
}

/// Turns the items of the list into those of the job.
pub(super) fn to_tasks(options: &Options) -> anyhow::Result<impl FnOnce(Items) -> Items + Send + use<>> {
    let (files, skips_existing, size) = (ResultFiles::of(options)?, options.skip_existing, options.max_args);
    Ok(move |items| match (files, size) {
        (Some(files), _) => files.admit(items, skips_existing),
        (None, Some(size)) => items::in_batches(items, size as usize),
        (None, None) => items,
    })
}

pub(super) async fn submit(
    client: &Client,
    (mut spec, feed): WithFeed<JobSpec>,
) -> anyhow::Result<WithFeed<Job>> {
    // With a key, so that an answer that is lost cannot make two jobs.
    let key = format!("{KEY_PREFIX}{}", Uuid::now_v7());
    let traceparent = labels::traceparent();
    let submit = async |spec: &JobSpec| {
        let call =
            client.api().submit_job(spec).idempotency_key(key.as_str()).traceparent(traceparent.as_deref());
        through_outage(async || Ok(call.clone().await?), note).await
    };
    let is_too_old = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(Error::Refused(it)) if it.errors.iter().any(|it| it.field == "stages[0].open"));
    match (submit(&spec).await, feed) {
        (Err(error), Some(feed)) if is_too_old(&error) => {
            let stage = &mut spec.stages[0];
            stage.open = None;
            stage.items.get_or_insert_default().extend(feed.rest().await?);
            Ok((submit(&spec).await?, None))
        }
        (job, feed) => Ok((job?, feed)),
    }
}

/// Whether `run` made it, so that nobody else wants its results. Earlier versions left less of a mark.
pub(super) fn is_a_run(job: &Job) -> bool {
    let looks_like_one =
        job.stages[0].name == STAGE && job.name.is_some() && job.on_failure == OnFailure::Continue;
    let is_new_id = |text: &str| text.parse::<Uuid>().is_ok_and(|id| id.get_version_num() == 7);
    match &job.idempotency_key {
        Some(key) => {
            key.strip_prefix(KEY_PREFIX).is_some_and(is_new_id) || (is_new_id(key) && looks_like_one)
        }
        // An older server shows neither.
        None => job.submitted_by.is_none() && job.stages[0].name == STAGE,
    }
}
