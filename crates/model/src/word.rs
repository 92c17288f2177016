//! Words of an enum that this version does not know.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// An enum's word as it travels.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Spelling(pub Cow<'static, str>);

/// A word that a newer Slackwater has sent. It is shown and sent back as it came.
#[cfg(feature = "latest")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnknownWord(&'static str);

#[cfg(feature = "latest")]
impl UnknownWord {
    /// The enums are `Copy`, so each word is kept for the life of the process. Beyond any that a real
    /// server has, they all read as `unknown`.
    pub(crate) fn keep(word: &str) -> Self {
        use std::{
            collections::BTreeSet,
            sync::{Mutex, PoisonError},
        };

        use crate::limits::{NAME_BYTES, UNKNOWN_WORDS};

        static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        if !kept.contains(word) && kept.len() < UNKNOWN_WORDS && word.len() <= NAME_BYTES {
            kept.insert(word.to_owned().leak());
        }
        Self(kept.get(word).copied().unwrap_or("unknown"))
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }
}

#[cfg(all(test, feature = "latest"))]
mod tests {
    use serde_json::{from_value, json};

    use crate::{JobSpec, JobState, LauncherSpec, StageSpec};

    #[test]
    fn an_unknown_word_is_kept_when_it_travels_and_refused_when_it_is_typed() {
        let state: JobState = from_value(json!("paused")).unwrap();
        assert_eq!((state.as_str(), json!(state)), ("paused", json!("paused")));
        assert!("paused".parse::<JobState>().is_err());
        assert_eq!(from_value::<JobState>(json!("x".repeat(64))).unwrap().as_str(), "unknown");
    }

    #[test]
    fn a_word_of_another_build_is_neither_known_nor_described() {
        wire_enum! {
            Mood {
                Calm = "calm",
                Later = "later" if not(test),
            }
        }
        assert_eq!(Mood::ALL, [Mood::Calm]);
        assert!(matches!(from_value(json!("later")), Ok(Mood::Unknown(_))));
        assert_eq!(json!(<Mood as utoipa::PartialSchema>::schema())["enum"], json!(["calm"]));
    }

    #[test]
    fn an_unknown_launcher_is_kept_whole_and_a_broken_known_one_is_refused() {
        let written = json!({ "kind": "nomad", "time": "4h" });
        let launcher: LauncherSpec = from_value(written.clone()).unwrap();
        assert_eq!((launcher.kind(), json!(launcher)), ("nomad", written));
        assert!(from_value::<LauncherSpec>(json!({ "kind": "kubernetes" })).is_err());
    }

    #[test]
    fn a_field_that_is_left_unset_is_not_sent() {
        let job = JobSpec::new("g", vec![StageSpec::new("s", ["true"])]);
        assert_eq!(json!(job), json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"] }] }));
    }
}
