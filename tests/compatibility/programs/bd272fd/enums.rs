//! Every enum, with every variant and the word that it has on the wire.

use std::{fmt::Debug, hash::Hash};

use slackwater_client::{Error, model::*};

fn is_plain<T: Copy + Debug + Eq + Hash + Send + Sync + 'static>(_: T) {}

/// The `match` has no `_`.
macro_rules! words {
    ($name:ident: $($variant:ident $word:literal),+) => {
        let all: &'static [$name] = $name::ALL;
        assert_eq!(all, [$($name::$variant),+]);
        for (position, &value) in all.iter().enumerate() {
            let word = match value {
                $($name::$variant => $word,)+
            };
            let as_str: fn($name) -> &'static str = $name::as_str;
            assert_eq!((as_str(value), value.to_string().as_str(), value as usize), (word, word, position));
            assert_eq!(word.parse::<$name>(), Ok::<_, String>(value));
            assert_eq!(serde_json::to_value(value).unwrap(), word);
            assert_eq!(serde_json::from_value::<$name>(word.into()).unwrap(), value);
            is_plain(value);
        }
        assert!("no_such_word".parse::<$name>().is_err());
    };
}

pub fn match_every_variant() {
    words!(DatasetState: Filling "filling", Complete "complete", Releasing "releasing", Released "released");
    words!(ExecutorState: Booting "booting", Active "active", Draining "draining", Stopping "stopping", Gone "gone");
    words!(Origin: Launched "launched", External "external");
    words!(Preset: Responsive "responsive", Steady "steady");
    words!(ScaleUp: AtOnce "at_once", Doubling "doubling");
    words!(ScaleDown: AtOnce "at_once", OnePerRound "one_per_round");
    words!(OnIdle: HandOff "hand_off", Hold "hold");
    words!(JobState: Running "running", Succeeded "succeeded", Failed "failed", Cancelled "cancelled");
    words!(TaskState: Queued "queued", Running "running", Succeeded "succeeded", Failed "failed", Cancelled "cancelled");
    words!(AttemptOutcome: Succeeded "succeeded", Failed "failed", TimedOut "timed_out", Interrupted "interrupted",
        Lost "lost", InputLost "input_lost", Cancelled "cancelled");
    words!(OnFailure: Stop "stop", Continue "continue");
    words!(InputMode: All "all", Each "each");
    words!(ReportedOutcome: Succeeded "succeeded", Failed "failed", Interrupted "interrupted", InputLost "input_lost");
    words!(SyncState: Active "active", Draining "draining", Stopping "stopping");
    words!(Role: Admin "admin", Operator "operator", Client "client", Viewer "viewer", Executor "executor");

    for lifetime in [Lifetime::For(Duration::MAX), Lifetime::Never] {
        let duration = match lifetime {
            Lifetime::For(duration) => Some(duration),
            Lifetime::Never => None,
        };
        assert_eq!(lifetime.duration(), duration);
    }

    // These two were `non_exhaustive` from the start, but their variants were not.
    let launcher = LauncherSpec::External {};
    let kind = match &launcher {
        LauncherSpec::Local { command: _, env: _ } => "local",
        LauncherSpec::Kubernetes { namespace: _, image: _, pod_template: _ } => "kubernetes",
        LauncherSpec::External {} => "external",
        _ => "another",
    };
    let kind_of: fn(&LauncherSpec) -> &'static str = LauncherSpec::kind;
    assert_eq!(kind_of(&launcher), kind);

    for (error, is_transient) in [
        (Error::Refused(Problem::new(503, "unavailable", "")), true),
        (Error::Transport(String::new()), true),
        (Error::Damaged { index: 0_u32 }, false),
        (Error::InvalidUrl(String::new()), false),
    ] {
        assert_eq!(error.is_transient(), is_transient, "{error}");
    }
}
