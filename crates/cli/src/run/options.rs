//! The flags of `slackwater run`.

use std::path::PathBuf;

use slackwater_model::{Duration, JobId, JobSpec, Tolerance, words};

use crate::{commands::jobs::mending::Skips, files::items::Format, job_ref::JobRef};

pub const EXAMPLES: &str = r#"Examples:
  ls *.csv | slackwater run -- wc -l {item}
  find . -name '*.png' -print0 | slackwater run -0 -j 4 --no-output -- convert {item} {stem}.jpg
  slackwater run -a urls.txt --attempts 3 -- sh -c 'curl -fsS "$SLACKWATER_ITEM" | wc -c'
  ls *.pdf | slackwater run --output 'text/{stem}.txt' --skip-existing -- pdftotext {item} -
  slackwater run -a sweep.csv --csv -- ./train --rate {rate} --seed {seed}
  ls *.wav | slackwater run -g cloud --transfer -- soxi -D
  tail -f inbox | slackwater run --unordered --tag -- file
  slackwater run -g cloud -a urls.txt --with fetch.py --tolerate 2% -- python3 fetch.py
  slackwater run --resume JOB --timeout 1h > results.txt"#;

#[derive(clap::Args)]
pub struct Options {
    /// The program and its arguments, run without a shell. {item}, {stem} and {index} are replaced; with none of them, the item is added at the end. {literal:item} gives {item} itself
    #[arg(required_unless_present = "resume", trailing_var_arg = true)]
    pub(super) command: Vec<String>,

    /// The group to run in
    #[arg(long, short, default_value = JobSpec::DEFAULT_GROUP)]
    pub(super) group: String,

    /// Run at most this many at a time [default: as many as the group allows]
    #[arg(long, short, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) jobs: Option<u32>,

    /// Read the items from this file instead of standard input
    #[arg(long, short = 'a', value_name = "FILE")]
    pub(super) items: Option<PathBuf>,

    /// Items are separated by NUL, and taken exactly as they are
    #[arg(long, short = '0')]
    pub(super) null: bool,

    /// The items are the rows of a CSV. Its first row names the columns, and {name} is replaced by a row's cell
    #[arg(long, conflicts_with_all = ["null", "tsv"])]
    pub(super) csv: bool,

    /// The same for cells that are separated by tabs, and never quoted
    #[arg(long, conflicts_with = "null")]
    pub(super) tsv: bool,

    /// Give up to this many items to each command. An argument with {item} or {stem} is repeated for each
    #[arg(long, short = 'n', value_name = "COUNT", conflicts_with_all = ["csv", "tsv", "output"],
        value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) max_args: Option<u32>,

    /// Write each result as soon as its item has finished
    #[arg(long)]
    pub(super) unordered: bool,

    /// Begin each line of output with its item and a tab
    #[arg(long)]
    pub(super) tag: bool,

    /// Stop at the first item that fails, and end those that run
    #[arg(long)]
    pub(super) halt: bool,

    /// Write each result to a file of its own, such as 'out/{stem}.txt'. It appears once it is whole
    #[arg(long, short, value_name = "PATH", conflicts_with_all = ["no_output", "tag"])]
    pub(super) output: Option<String>,

    /// Leave out the items whose --output is there already
    #[arg(long, requires = "output")]
    pub(super) skip_existing: bool,

    /// Fail an item that takes longer than this
    #[arg(long, value_name = "DURATION")]
    pub(super) timeout: Option<Duration>,

    #[command(flatten)]
    pub(super) needs: crate::needs::Needs,

    /// How often to try an item that fails [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100))]
    pub(super) attempts: Option<u32>,

    /// Let so many items fail, such as 5 or 2%. The exit code is then 7, and not 1
    #[arg(long, value_name = "COUNT")]
    pub(super) tolerate: Option<Tolerance>,

    /// Exit codes that are a success besides 0, such as grep's 1
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    pub(super) ok_exit_codes: Vec<u8>,

    /// Start the command once for each slot, and give it the items over the worker protocol
    #[arg(long, conflicts_with_all = ["csv", "tsv", "max_args", "ok_exit_codes", "transfer", "resume"])]
    pub(super) worker: bool,

    /// Write the standard output of an item that fails too, up to 64 KiB of it
    #[arg(long, conflicts_with_all = ["output", "no_output"])]
    pub(super) keep_failed_output: bool,

    /// Send this file or folder through the group's store. The command runs in a directory that has it
    #[arg(long, value_name = "PATH")]
    pub(super) with: Vec<PathBuf>,

    /// Set a variable for the command. Without a value, it gets yours
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    pub(super) env: Vec<String>,

    /// Give the command all of your variables. They are stored with the job, secrets too
    #[arg(long)]
    pub(super) all_env: bool,

    /// The directory to run in [default: this one on a local group, or else an empty one]
    #[arg(long, value_name = "DIR")]
    pub(super) cwd: Option<PathBuf>,

    /// Each item is a file, which is sent to its task through the group's store. It needs no shared disk
    #[arg(long, conflicts_with_all = ["csv", "tsv", "max_args", "cwd"])]
    pub(super) transfer: bool,

    /// The job's name [default: the command]
    #[arg(long)]
    pub(super) name: Option<String>,

    #[command(flatten)]
    pub(super) labels: crate::labels::Labels,

    /// Discard what the command writes to standard output
    #[arg(long)]
    pub(super) no_output: bool,

    /// Keep the results for a day instead of releasing them once they are written
    #[arg(long)]
    pub(super) keep: bool,

    /// Run what failed or is left of an earlier run, and write its whole output again. A longer list adds items. A command, -j, --timeout, --attempts, --env, --tolerate, --with and what each task needs change it for what is left
    #[arg(long, value_name = "JOB", conflicts_with_all =
        ["group", "halt", "skip_existing", "all_env", "cwd", "name", "labels", "no_output", "ok_exit_codes"])]
    pub(super) resume: Option<JobRef>,

    #[command(flatten)]
    pub(super) skips: Skips,
}

impl Options {
    pub(super) fn format(&self) -> Format {
        let flags = [(self.null, Format::Nul), (self.csv, Format::Csv), (self.tsv, Format::Tsv)];
        flags.into_iter().find_map(|(is_given, format)| is_given.then_some(format)).unwrap_or(Format::Lines)
    }

    /// The command that takes a job up again. The job does not know how its list was read, or its results written.
    pub(super) fn to_resume(&self, job: JobId, needs_list: bool) -> String {
        let mut words = Vec::from(["slackwater", "run", "--resume", &job.to_string()].map(String::from));
        let flags = [
            (self.null && needs_list, "-0"),
            (self.csv, "--csv"),
            (self.tsv, "--tsv"),
            (self.unordered, "--unordered"),
            (self.tag, "--tag"),
            (self.keep, "--keep"),
            (self.keep_failed_output, "--keep-failed-output"),
            (self.transfer, "--transfer"),
        ];
        words.extend(flags.into_iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag.to_owned()));
        words.extend(self.max_args.iter().flat_map(|count| ["-n".to_owned(), count.to_string()]));
        words.extend(self.output.iter().flat_map(|template| ["--output".to_owned(), template.clone()]));
        words::command_line(&words)
    }
}
