//! Trying everything that work depends on, for `slackwater doctor`.

use futures_util::{StreamExt, future::join_all, stream};
use slackwater_model::{
    Check, Checks, Duration, Group, GroupStatus, PoolSettings, Time, Verdict, limits,
    words::{count, span},
};
use slackwater_store::{Contact, Listing};
use tokio::time::{Instant, timeout};

use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
};

/// All of it must be answered before a client gives up on the server.
const PATIENCE: Duration = Duration::from_secs(5);
const SLOW_DATABASE: Duration = Duration::from_millis(100);
/// Deadlines go by the database's clock alone, but stores refuse a signature from a server whose own is far off.
const CLOCK_WARNING: Duration = Duration::from_secs(5);
const SLOW_BOOT: Duration = Duration::from_secs(60);
const CONNECTIONS_AT_ONCE: usize = 250;
const EXECUTORS: u32 = 500;

fn check(subject: impl Into<String>, verdict: Verdict, detail: impl Into<String>) -> Check {
    Check { subject: subject.into(), verdict, detail: detail.into() }
}

async fn in_time(
    work: impl Future<Output = std::result::Result<(), String>>,
) -> std::result::Result<(), String> {
    timeout(PATIENCE.to_std(), work).await.unwrap_or_else(|_| Err(format!("no answer within {PATIENCE}")))
}

impl App {
    pub async fn checks(&self, user: &User) -> Result<Checks> {
        user.require(Permission::Operate)?;
        let mut items = self.check_database().await?;
        let (groups, stores, executors, sign_on) = tokio::join!(
            self.check_groups(),
            self.check_stores(),
            self.check_executors(),
            self.check_sign_on()
        );
        items.extend(groups?.into_iter().chain(stores).chain(executors?).chain(sign_on));
        for webhook in self.store.webhooks(None, &Listing::first(limits::PAGE)).await?.items {
            let (verdict, detail) = match (webhook.error, webhook.failed) {
                (Some(error), _) => (Verdict::Warning, format!("the latest try failed: {error}")),
                (None, 0) => (Verdict::Ok, "no delivery is failing".to_owned()),
                (None, failed) => {
                    (Verdict::Warning, format!("it has given up on {}", count(failed, "event")))
                }
            };
            items.push(check(format!("webhook {}", webhook.name), verdict, detail));
        }
        Ok(Checks { items, at: Time::by_own_clock() })
    }

    async fn check_sign_on(&self) -> Option<Check> {
        let sign_on = self.sign_on.as_ref()?;
        Some(
            match in_time(async { sign_on.discover().await.map(drop).map_err(|problem| problem.detail) })
                .await
            {
                Ok(()) => check("sign-on", Verdict::Ok, "the provider answers with its keys"),
                Err(why) => check("sign-on", Verdict::Failed, why),
            },
        )
    }

    async fn check_database(&self) -> Result<Vec<Check>> {
        let (settings, asked_at) = (self.store.durability().await?, Instant::now());
        let (theirs, ours) = (self.store.now().await?, Time::by_own_clock());
        let took = Duration::from_millis(asked_at.elapsed().as_millis() as u64);
        let answers = format!("Postgres {} answers in {}", settings.version, span(took));
        let database = match () {
            () if !settings.has_fsync => {
                (Verdict::Warning, "fsync is off, so a power cut can destroy it".to_owned())
            }
            () if !settings.has_autovacuum => {
                (Verdict::Warning, "autovacuum is off, so its tables only grow".to_owned())
            }
            () if took > SLOW_DATABASE => (Verdict::Warning, format!("{answers}, which slows every task")),
            () => (Verdict::Ok, answers),
        };
        let apart = theirs.since(ours).max(ours.since(theirs));
        let clocks = match apart > CLOCK_WARNING {
            true => (
                Verdict::Warning,
                format!("the server's is {} from the database's; run NTP on both", span(apart)),
            ),
            false => (Verdict::Ok, "the server's agrees with the database's".to_owned()),
        };
        let loops = match self.background.failing()[..] {
            [] => (Verdict::Ok, "none fails".to_owned()),
            ref failing => {
                (Verdict::Failed, format!("{} fails; the server's log says why", failing.join(", ")))
            }
        };
        let all = [("database", database), ("clock", clocks), ("background work", loops)];
        Ok(all.map(|(subject, (verdict, detail))| check(subject, verdict, detail)).into())
    }

    async fn check_groups(&self) -> Result<Vec<Check>> {
        let groups = self.store.groups(&Listing::first(limits::PAGE)).await?.items;
        let names = Vec::from_iter(groups.iter().map(|group| group.name.clone()));
        let statuses = self.store.group_statuses(&names).await?;
        let status_of =
            |group: &Group| statuses.iter().find(|(name, _)| *name == group.name).map(|(_, it)| it);
        let checks = groups.iter().map(async |group| {
            let subject = format!("group {}", group.name);
            match in_time(self.check_group(group, status_of(group))).await {
                Ok(()) => check(
                    subject,
                    Verdict::Ok,
                    format!("its launcher is {}", group.effective.launcher.kind()),
                ),
                Err(fault) => check(subject, Verdict::Failed, fault),
            }
        });
        Ok(join_all(checks).await)
    }

    async fn check_group(
        &self,
        group: &Group,
        status: Option<&GroupStatus>,
    ) -> std::result::Result<(), String> {
        group.effective.data.store.map(|name| self.dispatch.object_stores().for_writing(name)).transpose()?;
        if let Some(demand) = status.and_then(|it| it.demand.as_ref()).filter(|it| !it.problems.is_empty()) {
            return Err(demand.problems.join(" "));
        }
        for PoolSettings { name, launcher, .. } in
            group.effective.all_pools().iter().filter(|it| it.launcher.can_launch())
        {
            let who = if name == PoolSettings::OWN { "it".to_owned() } else { format!("its pool {name}") };
            let checked = self.dispatch.launchers().check(launcher).await;
            checked.map_err(|error| format!("{who} cannot launch: {error}"))?;
        }
        status
            .and_then(|it| it.launch_error.as_ref())
            .map_or(Ok(()), |error| Err(format!("its last launch failed: {error}")))
    }

    async fn check_stores(&self) -> Vec<Check> {
        let checks = self.dispatch.object_stores().all().map(async |(name, bucket)| {
            match in_time(bucket.try_out()).await {
                Ok(()) => check(
                    format!("store {name}"),
                    Verdict::Ok,
                    "an object was written, read, listed and deleted",
                ),
                Err(fault) => check(format!("store {name}"), Verdict::Failed, fault),
            }
        });
        join_all(checks).await
    }

    /// One check for each that has a fault, and one for the rest.
    async fn check_executors(&self) -> Result<Vec<Check>> {
        let contacts = self.store.contacts(EXECUTORS).await?;
        let faults = Vec::from_iter(contacts.iter().map(|contact| self.fault_of(contact)));
        let faults: Vec<_> = stream::iter(faults).buffered(CONNECTIONS_AT_ONCE).collect().await;
        let sound =
            contacts.iter().zip(&faults).filter(|(it, fault)| it.has_registered && fault.is_none()).count();
        let faults = contacts.iter().zip(faults).filter_map(|(Contact { name, group, .. }, fault)| {
            fault.map(|(verdict, detail)| check(format!("executor {name} of {group}"), verdict, detail))
        });
        let rest = match sound {
            0 if contacts.iter().any(|contact| contact.has_registered) => None,
            0 => Some("none is running, so none was tried".to_owned()),
            _ => Some(format!("{} and the server reach each other", count(sound, "executor"))),
        };
        Ok(rest.map(|detail| check("executors", Verdict::Ok, detail)).into_iter().chain(faults).collect())
    }

    async fn fault_of(&self, contact: &Contact) -> Option<(Verdict, String)> {
        let silence = span(contact.silent_for);
        if !contact.has_registered {
            let url = &self.dispatch.launchers().url;
            let detail =
                format!("it has not registered in {silence}; if it cannot reach {url}, set --executor-url");
            return (contact.silent_for > SLOW_BOOT).then_some((Verdict::Warning, detail));
        }
        if contact.silent_for > contact.heartbeat_timeout / 2 {
            return Some((Verdict::Failed, format!("it has not reached a server for {silence}")));
        }
        if let Some(url) = &contact.data_url
            && let Err(cause) = self.dispatch.checker().connect(url).await
        {
            return Some((
                Verdict::Failed,
                format!("the server cannot reach it: {cause}; check its --listen and --data-url"),
            ));
        }
        contact.problem.as_ref().map(|problem| (Verdict::Warning, format!("it is set aside: it {problem}")))
    }
}
