//! Slots that are wanted from outside: by whoever reports them, or by the group's engine.

use slackwater_model::{DemandReport, DemandStatus, Duration, EngineSpec, Problem, Time, limits, text};
use slackwater_records::{Demand, NewEvent, Observation};

use super::Group;
use crate::facts::{Fact, Facts, KEEPER};

/// An engine that no server has seen for this long is not believed any more.
pub const OBSERVATION_TTL: Duration = Duration::from_secs(15);

impl Group {
    pub fn refuse_if_it_has_an_engine(&self, what: &str) -> Result<(), Problem> {
        let Some(EngineSpec { kind, url, .. }) = &self.settings.engine else { return Ok(()) };
        let detail =
            format!("Group {} runs the workers of {} at {url}, so {what}.", self.name(), kind.title());
        Err(Problem::conflict("group_has_engine", detail))
    }

    pub fn report_demand(&mut self, report: Option<DemandReport>) -> Result<Facts, Problem> {
        self.require()?;
        self.refuse_if_it_has_an_engine("its demand is read from there")?;
        match report {
            Some(DemandReport { slots, ttl, .. }) => {
                self.renew_demand(Observation { slots, ..Observation::default() }, ttl)
            }
            None => self.record.memory.demand = None,
        }
        Ok(self.review_demand().and(Fact::Due(self.now)))
    }

    /// A failure leaves the last observation to run out, since another server may well see the engine.
    pub fn observe_engine(&mut self, engine: &EngineSpec, seen: &Result<Observation, String>) -> Facts {
        if self.settings.engine.as_ref() != Some(engine) {
            return Facts::none();
        }
        let clean = |text: &String| text::clean_head(text, limits::ERROR_BYTES);
        match seen {
            Ok(seen) => {
                let observation = Observation {
                    slots: seen.slots.min(limits::PARALLELISM),
                    engine_version: seen.engine_version.as_ref().map(clean),
                    unsafe_settings: seen
                        .unsafe_settings
                        .iter()
                        .take(limits::ENGINE_PROBLEMS)
                        .map(clean)
                        .collect(),
                };
                self.renew_demand(observation, OBSERVATION_TTL);
            }
            Err(error) => self.demand().error = Some(clean(error)),
        }
        Facts::of(Fact::Due(self.now))
    }

    fn demand(&mut self) -> &mut Demand {
        self.record.memory.demand.get_or_insert(Demand::expired(self.now))
    }

    fn renew_demand(&mut self, observation: Observation, ttl: Duration) {
        let (now, demand) = (self.now, self.demand());
        (demand.observation, demand.expires_at, demand.error) = (observation, now + ttl, None);
    }

    pub fn demand_status(&self) -> Option<DemandStatus> {
        self.record.memory.demand.clone().map(Demand::status)
    }

    pub fn demand_expires_at(&self) -> Option<Time> {
        self.record.memory.demand.as_ref().map(|demand| demand.expires_at)
    }

    /// Finds out whether it is stale, and what is wrong with it.
    pub fn review_demand(&mut self) -> Facts {
        let Some(demand) = &mut self.record.memory.demand else { return Facts::none() };
        demand.is_stale = demand.expires_at <= self.now;
        let staleness = demand.is_stale.then(|| match (&self.settings.engine, &demand.error) {
            (None, _) => {
                "The reported demand has expired, so nothing is scaled down. Report it again, or withdraw it."
                    .to_owned()
            }
            (Some(engine), error) => format!(
                "{} cannot be observed, so nothing is scaled down: {}.",
                engine.kind.title(),
                error.as_deref().unwrap_or("no server has had an answer lately").trim_end_matches('.')
            ),
        });
        let problems =
            Vec::from_iter(staleness.into_iter().chain(demand.observation.unsafe_settings.iter().cloned()));
        let new = problems.iter().filter(|problem| !demand.problems.contains(problem));
        let facts =
            new.map(|problem| Fact::from(NewEvent::new("demand_problem", KEEPER, problem.clone()))).collect();
        demand.has_problems_since =
            demand.has_problems_since.or(Some(self.now)).filter(|_| !problems.is_empty());
        demand.problems = problems;
        facts
    }
}
