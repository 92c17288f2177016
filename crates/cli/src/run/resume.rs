//! Taking up an earlier run: what is to change, which items are new, and what must be made again.

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use slackwater_client::{Client, Error};
use slackwater_model::{Job, JobId, JobState, Lifetime, RetryChanges, StageSpec, words};
use tokio::time::timeout;

use super::{
    Options, command,
    environment::given_variable,
    feed::Feed,
    result_files::ResultFiles,
    spool::Spool,
    start::{WithFeed, open_list, to_tasks},
    transfer,
};
use crate::{
    commands::jobs::mending::{retry_with, unless_empty},
    failure::{Exit, note},
    files::items::{Items, in_batches},
    stage_files,
    table::printable,
};

/// Standard input may be a pipe that was only inherited, and on which nothing will ever come.
const LIST_PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn resume(
    client: &Client,
    options: &Options,
    id: JobId,
    spool: &Spool,
) -> anyhow::Result<WithFeed<Job>> {
    let job = client.job(id).await?;
    let [stage] = &job.stages[..] else {
        return Err(Exit::Invalid
            .with(format!("Job {id} has several stages, so it is not a run. Use `slackwater job retry`.")));
    };
    let mut changes = changes(client, options, &job).await?;
    let feed = match stage.is_open {
        true => Some(list_again(options, to_tasks(options)?)?.map_or_else(|| Feed::of(0, Vec::new()), Ok)?),
        false => unless_empty(&new_items(client, options, id).await?)
            .map(|new| Feed::of(stage.tasks.total, new))
            .transpose()?,
    };
    changes.reopen = (feed.is_some() && !stage.is_open).then_some(true);

    let (mut is_all_there, mut remakes) = (stage.tasks.failed == 0, false);
    if let Some(dataset) = stage.dataset.as_ref().filter(|_| stage.tasks.succeeded > 0) {
        let dataset = client.dataset(dataset).await?;
        if job.state == JobState::Succeeded && dataset.release_reason.as_deref() == Some("requested") {
            return Err(Exit::NotFound.with(format!(
                "Job {id} succeeded, and its results have been released. `slackwater job retry {id}` runs all of it again."
            )));
        }
        remakes = dataset.state.is_live()
            && options.output.is_none()
            && dataset.released as usize > spool.earlier_count();
        is_all_there &= dataset.state.is_live() && !remakes;
        if let Some(why) = dataset.release_detail {
            note(format!("what had finished runs again, since its output was released: {why}"));
        } else if remakes {
            let items = words::count(dataset.released, "item");
            note(format!("running {items} again, whose results were freed and have no copy on this machine"));
            note("if the run had --output, end this one and give that again");
        }
    }
    let has_changes = changes != RetryChanges::default();
    if job.state == JobState::Succeeded && is_all_there && !has_changes {
        return Ok((job, feed));
    }
    match retry_with(client, id, &changes).await?.while_running(true).remake_released(remakes).await {
        Err(Error::Refused(problem)) if problem.code == "nothing_to_retry" => {
            if has_changes {
                note("nothing is left to run, so nothing was changed");
            }
            Ok((job, feed))
        }
        retried => Ok((retried?, feed)),
    }
}

async fn changes(client: &Client, options: &Options, job: &Job) -> anyhow::Result<RetryChanges> {
    let mut changes = options.skips.changes();
    (changes.timeout, changes.max_attempts) = (options.timeout.map(Lifetime::For), options.attempts);
    (changes.max_running, changes.tolerate) = (options.jobs, options.tolerate);
    changes.resources = options.needs.changes();
    changes.env = unless_empty(&options.env)
        .map(|env| env.iter().map(|it| given_variable(it)).collect())
        .transpose()?;
    if !options.command.is_empty() {
        let old = client.api().get_job_spec(job.id).max_items(0).await?.stages.remove(0);
        let new = command::for_items(
            options,
            old.columns.is_some() || old.has_workers(),
            old.batched == Some(true),
        )?;
        old.columns.iter().try_for_each(|columns| command::check_columns(options, columns))?;
        changes.command = Some(if transfer::has_sent_files(&old) { transfer::wrapped(new) } else { new });
    }
    if !options.with.is_empty() {
        changes.files = Some(stage_files::send(client, &job.group, Path::new(""), &options.with).await?);
    }
    Ok(changes)
}

fn list_again(
    options: &Options,
    convert: impl FnOnce(Items) -> Items + Send + 'static,
) -> anyhow::Result<Option<Feed>> {
    if options.items.is_none() && io::stdin().is_terminal() {
        return Ok(None);
    }
    let (format, list) = (options.format(), open_list(options)?);
    Ok(Some(Feed::start(move || Ok(convert(list.read(format)?.1)))?))
}

/// Those of the list, if one is given, that the job does not have. They may stand anywhere in it.
async fn new_items(client: &Client, options: &Options, id: JobId) -> anyhow::Result<Vec<String>> {
    let files = ResultFiles::of(options)?;
    let admit = move |items| if let Some(files) = files { files.admit(items, false) } else { items };
    let Some(mut feed) = list_again(options, admit)? else { return Ok(Vec::new()) };
    let patience = if options.items.is_some() { Duration::MAX } else { LIST_PATIENCE };
    let Ok(first) = timeout(patience, feed.first()).await else {
        note(
            "no list has come on standard input, so only the job's own items run; `--items -` waits for one",
        );
        return Ok(Vec::new());
    };
    let list = [first?, feed.rest().await?].concat();
    if list.is_empty() {
        return Ok(list);
    }
    let stage = client.api().get_job_spec(id).await?.stages.remove(0);
    let (known, batch_size) = own_items(&stage)?;
    let new = beyond(list, &known).map_err(|lacking| {
        Exit::Invalid.with(format!(
            "the list lacks {}, an item of job {id}. Give all of its items and any new ones, with the same --csv, --tsv or -0, or no list with </dev/null",
            printable(lacking)
        ))
    })?;
    if new.is_empty() {
        return Ok(new);
    } else if stage.items.is_none() || stage.inputs.is_some() {
        return Err(
            Exit::Invalid.with(format!("job {id} cannot take more items; give the new ones to another run"))
        );
    }
    note(format!("adding {}, whose results come after the others", words::count(new.len(), "new item")));
    match batch_size.map(|size| options.max_args.map_or(size, |given| given as usize)) {
        Some(size) => in_batches(Box::new(new.into_iter().map(Ok)), size).collect(),
        None => Ok(new),
    }
}

/// As its list had them, and how many went to one command if that was several.
fn own_items(stage: &StageSpec) -> anyhow::Result<(Vec<String>, Option<usize>)> {
    let items = stage.items.iter().flatten();
    if stage.batched != Some(true) {
        return Ok((items.cloned().collect(), None));
    }
    let batches = items.map(|batch| serde_json::from_str(batch)).collect::<Result<Vec<Vec<String>>, _>>()?;
    Ok((batches.concat(), batches.iter().map(Vec::len).max()))
}

/// What `list` has besides `known`, counting repeats, or else one of those that it lacks.
fn beyond(mut list: Vec<String>, known: &[String]) -> Result<Vec<String>, &str> {
    let mut unmatched = HashMap::<&str, usize>::new();
    known.iter().for_each(|item| *unmatched.entry(item).or_default() += 1);
    list.retain(|item| {
        unmatched.get_mut(item.as_str()).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
    });
    known.iter().find(|item| unmatched[item.as_str()] > 0).map_or(Ok(list), |lacking| Err(lacking))
}
