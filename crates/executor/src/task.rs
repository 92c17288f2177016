//! One attempt from start to result: fetch the inputs, run the command, publish the output.

use std::path::{Path, PathBuf};

use slackwater_model::{
    Assignment, Duration, FailedOutput, FinishedAttempt, Output, PartitionCopy, ReportedOutcome,
};
use tokio::time::{Instant, sleep_until};

use crate::{
    Caller, Context,
    ahead::Attempt,
    failure::Failure,
    files,
    gauge::Usage,
    inputs::{self, Inputs},
    logs::LogWriter,
    minder::messages::Order,
    outputs::{self, Folder},
    partition_writer::PartitionWriter,
    process::Process,
    push,
    stock::{self, Claim},
    tree::remove_tree,
    worker::Task,
    workers::Service,
};

/// What must be ended properly, even if the attempt is dropped halfway.
#[derive(Default)]
struct Started {
    process: Option<Process>,
    service: Option<Service>,
    failed_output: Option<FailedOutput>,
    claim: Option<Claim>,
    folder: Option<Folder>,
    usage: Usage,
    pushed_as: Option<uuid::Uuid>,
}

pub(crate) async fn run(context: &Context, attempt: Attempt) -> FinishedAttempt {
    let Attempt { assignment, cancel, .. } = &attempt;
    let log = context.logs.begin(assignment.attempt);
    // The server fills a cancelled task's slot at once, while that task may still hold its open files.
    let _turn = cancel.run_until_cancelled(context.turns.acquire()).await;
    let (scratch, began_at) = (context.scratch.join(assignment.attempt.to_string()), Instant::now());
    context.workers.keep_at_most(context.turns.available_permits() + usize::from(assignment.worker));
    let mut started = Started::default();
    // Once it has been cut short, nothing that the command does makes it a success.
    let result = tokio::select! {
        biased;
        () = cancel.cancelled() => Err(Failure::Interrupted),
        result = execute(context, &attempt, &scratch, log, &mut started) => result,
    };
    let Started { process, service, failed_output, claim, folder, mut usage, pushed_as } = started;
    let log = match (process, service) {
        (Some(process), _) => {
            usage.raise_to(process.minder.usage);
            Some(process.end(&context.minders, result.is_ok()).await)
        }
        (_, Some(service)) => Some(service.end(context, &mut usage).await),
        (None, None) => None,
    };
    drop(claim);
    if let Some(folder) = folder {
        folder.put_back(context).await;
    }
    // What cannot be removed now goes with the work directory.
    if assignment.has_inputs || (needs_own_dir(assignment) && !assignment.worker) {
        let _ = tokio::task::spawn_blocking(move || remove_tree(&scratch)).await;
    }

    let ran_ms = Some(began_at.elapsed().as_millis() as u64);
    let Usage { peak_memory_bytes, cpu_ms } = usage;
    let finished = |outcome| FinishedAttempt {
        log,
        ran_ms,
        peak_memory_bytes,
        cpu_ms,
        ..FinishedAttempt::new(assignment.attempt, outcome)
    };
    match result {
        Ok(output) => FinishedAttempt { output, object: pushed_as, ..finished(ReportedOutcome::Succeeded) },
        Err(Failure::Command(error)) => {
            FinishedAttempt { error: Some(error), failed_output, ..finished(ReportedOutcome::Failed) }
        }
        Err(Failure::Executor(error)) => {
            FinishedAttempt { error: Some(error), try_elsewhere: true, ..finished(ReportedOutcome::Failed) }
        }
        Err(Failure::Interrupted) => finished(ReportedOutcome::Interrupted),
        Err(Failure::InputLost { copy, error }) => FinishedAttempt {
            error: Some(error),
            lost_input: copy.map(|copy| *copy),
            ..finished(ReportedOutcome::InputLost)
        },
    }
}

/// Timed from here, since fetching may have had to wait out an outage of the server.
async fn in_time(
    assignment: &Assignment,
    work: impl Future<Output = Result<(), Failure>>,
) -> (Result<(), Failure>, Option<Instant>) {
    let Some(timeout) = assignment.timeout_ms.map(Duration::from_millis) else { return (work.await, None) };
    let deadline = Instant::now() + timeout.to_std();
    tokio::select! {
        biased;
        () = sleep_until(deadline) => (Err(Failure::Command(format!("timed out after {timeout}"))), Some(deadline)),
        ended = work => (ended, Some(deadline)),
    }
}

async fn run_command(
    context: &Context,
    (assignment, scratch, inputs): (&Assignment, &Path, &Inputs),
    log: LogWriter,
    mut writer: Option<&mut PartitionWriter<'_>>,
    started: &mut Started,
) -> Result<(), Failure> {
    let own_dir = scratch.join("cwd");
    let claim = started.claim.insert(stock::claim(context, assignment).await?);
    let mut order = prepare(context, assignment, &own_dir, claim).await?;
    let inputs_dir =
        if assignment.has_inputs { scratch.join("inputs") } else { context.work_dir.no_inputs() };
    let own = [
        ("SLACKWATER_INDEX", assignment.index.to_string().into()),
        ("SLACKWATER_STAGE", assignment.stage.clone().into()),
        ("SLACKWATER_JOB", assignment.job.to_string().into()),
        ("SLACKWATER_ATTEMPT", assignment.attempt.to_string().into()),
        ("SLACKWATER_INPUTS", inputs_dir.into()),
    ];
    let item = assignment.item.iter().map(|item| ("SLACKWATER_ITEM", item.into()));
    let of_inputs = inputs.manifest.iter().flat_map(|manifest| {
        [
            ("SLACKWATER_MANIFEST", manifest.into()),
            ("SLACKWATER_MISSING", inputs.missing_count.to_string().into()),
        ]
    });
    let folder = started.folder.iter().map(|folder| (outputs::VARIABLE, folder.path.clone().into()));
    order
        .env
        .extend(item.chain(own).chain(of_inputs).chain(folder).map(|(name, value)| (name.to_owned(), value)));

    let minder = context.minders.take(assignment.env.get(Caller::VARIABLE).map(String::as_str))?;
    let process = Process::new(minder, log, !inputs.files.is_empty(), writer.is_some());
    let process = process.map_err(|error| Failure::here("cannot start a process", &error))?;
    let process = started.process.insert(process);
    let watch =
        started.usage.watch(&context.minders.census, process.minder.pid, assignment.resources.as_ref());
    let run = async {
        tokio::select! {
            biased;
            ended = process.run(&order, &inputs.files, writer.as_deref_mut()) => ended,
            failure = watch => Err(failure),
        }
    };
    let (ended, deadline) = in_time(assignment, run).await;
    process.wait_for_helpers(ended.is_ok(), deadline).await;
    if ended.is_err() {
        started.failed_output = writer.and_then(|writer| process.output_so_far(writer));
    }
    ended
}

async fn execute(
    context: &Context,
    Attempt { assignment, was_sent_ahead, .. }: &Attempt,
    scratch: &Path,
    log: LogWriter,
    started: &mut Started,
) -> Result<Option<Output>, Failure> {
    let mut inputs = Inputs::default();
    if assignment.has_inputs {
        let dir = scratch.join("inputs");
        create_dir(context, &dir)?;
        inputs = inputs::fetch(context, assignment.attempt, &dir, &scratch.join("inputs.jsonl")).await?;
    }
    let unwritable = |error| Failure::here("cannot write the output", &error);
    let partition = || PartitionWriter::new(context, scratch.with_extension("output")).hashing();
    let by_key = assignment.split.as_ref().filter(|split| split.partition_by.is_some());
    let mut writer = assignment.output.as_ref().map(|_| match by_key {
        Some(_) => PartitionWriter::new(context, scratch.with_extension("lines")),
        None => partition(),
    });
    started.folder = writer.as_ref().map(|_| Folder::take(context)).transpose()?;
    if assignment.worker {
        let service = started.service.insert(Service::new(context, assignment, log).await?);
        let task = Task {
            assignment,
            inputs: &inputs,
            outputs: started.folder.as_ref().map(|folder| &*folder.path),
        };
        let (ended, _) = in_time(assignment, service.run(context, task, writer.as_mut())).await;
        let so_far =
            writer.as_ref().map(PartitionWriter::so_far).filter(|(_, length)| ended.is_err() && *length > 0);
        started.failed_output = so_far.map(|(start, length)| FailedOutput::new(start, length));
        ended?;
    } else {
        run_command(context, (assignment, scratch, &inputs), log, writer.as_mut(), started).await?;
    }

    let (Some(mut writer), Some(target), Some(folder)) = (writer, &assignment.output, &mut started.folder)
    else {
        return Ok(None);
    };
    let parts = match by_key {
        Some(split) => {
            let (lines, _) =
                std::mem::replace(&mut writer, partition()).finish(false).await.map_err(unwritable)?;
            Some(folder.pack_lines(split, lines, &mut writer).await?)
        }
        None => folder.pack_files(assignment.split.as_ref(), &mut writer).await?,
    };
    // Only beside a very short task does a file cost anything.
    let may_stay_in_memory =
        (*was_sent_ahead || assignment.worker) && parts.is_none() && !context.pushes_output;
    let (written, output) = writer.finish(may_stay_in_memory).await.map_err(unwritable)?;
    if context.pushes_output {
        started.pushed_as = push::send(context, assignment.attempt, &written, output).await?;
        return Ok(Some(Output { parts, ..output }));
    }
    let copy = PartitionCopy {
        dataset: target.dataset.to_string(),
        index: target.index,
        total: target.total,
        version: Some(assignment.attempt),
        bytes: Some(output.bytes),
        sha256: output.sha256,
    };
    context.work_dir.mending(|| context.partitions.publish(&written, copy.clone())).map_err(unwritable)?;
    Ok(Some(Output { parts, ..output }))
}

fn needs_own_dir(assignment: &Assignment) -> bool {
    assignment.cwd.is_none() || assignment.files.is_some()
}

pub(crate) fn create_dir(context: &Context, dir: &Path) -> Result<(), Failure> {
    let created = context.work_dir.mending(|| std::fs::create_dir_all(dir));
    created.map_err(|error| Failure::here(&format!("cannot create {}", dir.display()), &error))
}

/// Fills `own_dir` if the stage needs one, and says how to start its command, whichever task that is for.
pub(crate) async fn prepare(
    context: &Context,
    assignment: &Assignment,
    own_dir: &Path,
    claim: &Claim,
) -> Result<Order, Failure> {
    let Some((program, arguments)) = assignment.command.as_deref().and_then(<[String]>::split_first) else {
        return Err(Failure::Executor(
            "the stage has only a payload, and the bundled executor runs commands".to_owned(),
        ));
    };
    if needs_own_dir(assignment) {
        create_dir(context, own_dir)?;
    }
    files::place(context, assignment, own_dir).await?;
    let cwd = assignment.cwd.as_ref().map_or_else(|| own_dir.to_owned(), PathBuf::from);
    let files = assignment.files.iter().map(|_| ("SLACKWATER_FILES", own_dir.into()));
    let of_stage = assignment.env.iter().filter(|(name, _)| *name != Caller::VARIABLE);
    let of_stage = of_stage.map(|(name, value)| (name.as_str(), value.into()));
    let env = [("PWD", cwd.clone().into_os_string())].into_iter().chain(of_stage).chain(files);
    let claimed = claim.variables(&assignment.env).into_iter().map(|(name, value)| (name, value.into()));
    Ok(Order {
        program: program.clone(),
        arguments: arguments.to_vec(),
        cwd: cwd.into(),
        env: env.map(|(name, value)| (name.to_owned(), value)).chain(claimed).collect(),
        ok_exit_codes: assignment.ok_exit_codes.clone(),
        is_worker: assignment.worker,
    })
}
