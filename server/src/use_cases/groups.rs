//! Groups.

use serde_json::{Value, json};
use slackwater_model::{
    DemandReport, DemandStatus, Document, Executor, Faults, Group, GroupSpec, GroupStatus, LaunchRequest,
    LauncherSpec, Page, Problem, Time, check_name, limits,
};
use slackwater_planner::Act;
use slackwater_records::GroupId;
use slackwater_store::{ExecutorFilter, Listing, StoredGroup};

use super::{Mode, Outcome, visible};
use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
};

pub struct VersionedGroup {
    pub group: Group,
    pub etag: String,
    pub is_new: bool,
}

/// A new spec for a group, or a merge patch of its spec.
#[derive(Clone)]
pub struct GroupChange {
    pub body: Value,
    pub is_patch: bool,
    pub precondition: Precondition,
    pub is_dry_run: bool,
}

#[derive(Clone)]
pub enum Precondition {
    None,
    /// The value of an `If-Match` header.
    Matches(String),
    IsNew,
}

impl GroupChange {
    /// The spec that results from applying this to `current`.
    fn applied_to(&self, current: Option<&StoredGroup>) -> std::result::Result<GroupSpec, Problem> {
        if matches!(self.precondition, Precondition::IsNew) && current.is_some() {
            return Err(Problem::invalid_field("name", "is that of a group that exists"));
        }
        if let Precondition::Matches(expected) = &self.precondition {
            let is_current =
                |tag: &str| current.is_some_and(|group| tag == "*" || tag == etag(group.id, group.version));
            if !expected.split(',').map(|tag| tag.trim().trim_start_matches("W/")).any(is_current) {
                let detail =
                    "The group has changed since it was read. Read it again, then repeat the change.";
                return Err(Problem::new(412, "precondition_failed", detail));
            }
        }
        if self.body.get("spec").is_some() {
            return Err(Problem::invalid_field(
                "spec",
                "is not a known field; the body must be what is inside it",
            ));
        }
        let Some(current) = current.filter(|_| self.is_patch) else {
            return GroupSpec::read(self.body.clone());
        };
        let mut spec = json!(current.spec);
        // The old launcher's fields would mean nothing to one of another kind.
        for (field, kind) in launcher_kinds(&self.body) {
            let old = field.iter().try_fold(&mut spec, |within, name| within.get_mut(name));
            old.into_iter().filter(|old| old["kind"] != kind).for_each(|old| *old = Value::Null);
        }
        json_patch::merge(&mut spec, &self.body);
        GroupSpec::read(spec)
    }
}

/// The path to each launcher of a spec or a patch that gives its kind, and that kind.
fn launcher_kinds(body: &Value) -> impl Iterator<Item = (Vec<&str>, &str)> {
    let pools = body["pools"].as_object().into_iter().flatten();
    let all = [(vec!["launcher"], body)]
        .into_iter()
        .chain(pools.map(|(name, pool)| (vec!["pools", name, "launcher"], pool)));
    all.filter_map(|(field, owner)| Some((field, owner["launcher"]["kind"].as_str()?)))
}

/// Lists a faulty name together with the faults of the spec.
fn with_name_checked(
    name: &str,
    spec: std::result::Result<GroupSpec, Problem>,
) -> std::result::Result<GroupSpec, Problem> {
    let Err(rule) = check_name(name, limits::NAME_BYTES) else { return spec };
    let mut faults = Faults::default();
    faults.add("name", rule);
    for fault in spec.as_ref().err().into_iter().flat_map(|problem| &problem.errors) {
        faults.add(&fault.field, &fault.message);
    }
    faults.into_result().and(spec)
}

fn etag(id: GroupId, version: i64) -> String {
    format!("\"{id}.{version}\"")
}

/// A launcher's commands, environment and template, and a worker's arguments, may hold credentials, so only an admin sees them.
fn shown_to(user: &User, mut group: Group) -> Group {
    if user.may(Permission::Administer) {
        return group;
    }
    group.spec.engine.iter_mut().for_each(|engine| engine.args = None);
    let of_pools =
        group.spec.pools.iter_mut().flat_map(|pools| pools.values_mut()).map(|pool| &mut pool.launcher);
    of_pools.chain([&mut group.spec.launcher]).for_each(LauncherSpec::hide_secrets);
    Group::new(group.name, group.spec)
}

impl App {
    pub(super) async fn find_group(
        &self,
        user: &User,
        permission: Permission,
        name: &str,
    ) -> Result<StoredGroup> {
        user.require(permission)?;
        user.require_group(name)?;
        Ok(self.store.group(name).await?.ok_or_else(|| Problem::not_found("group", name))?)
    }

    pub async fn groups(&self, user: &User, listing: Listing<String>) -> Result<Page<Group>> {
        let page = self.store.groups(&visible(user, listing)?).await?;
        Ok(Page { items: page.items.into_iter().map(|group| shown_to(user, group)).collect(), ..page })
    }

    pub async fn group(&self, user: &User, name: &str) -> Result<VersionedGroup> {
        let StoredGroup { id, version, spec } = self.find_group(user, Permission::See, name).await?;
        Ok(VersionedGroup {
            group: shown_to(user, Group::new(name.to_owned(), spec)),
            etag: etag(id, version),
            is_new: false,
        })
    }

    pub async fn group_status(&self, user: &User, name: &str) -> Result<GroupStatus> {
        self.find_group(user, Permission::See, name).await?;
        let status = self.store.group_statuses(&[name.to_owned()]).await?.pop();
        Ok(status.ok_or_else(|| Problem::not_found("group", name))?.1)
    }

    pub async fn change_group(&self, user: &User, name: &str, change: GroupChange) -> Result<VersionedGroup> {
        user.require(Permission::Administer)?;
        let is_barred =
            |kind: &str| LauncherSpec::KINDS.contains(&kind) && !self.launchers.iter().any(|it| it == kind);
        if let Some((field, _)) = launcher_kinds(&change.body).find(|(_, kind)| is_barred(kind)) {
            let rule =
                format!("must be one that the server's --launchers allows: {}", self.launchers.join(", "));
            return Err(Problem::invalid_field(format!("{}.kind", field.join(".")), rule).into());
        }
        if let Some(store) = change.body["data"]["store"].as_str().and_then(|name| name.parse().ok()) {
            let usable = self.dispatch.object_stores().for_writing(store);
            usable.map_err(|why| Problem::invalid_field("data.store", format!("cannot be used: {why}")))?;
        }
        let answer =
            |spec, etag, is_new| VersionedGroup { group: Group::new(name.to_owned(), spec), etag, is_new };
        let current = loop {
            match self.store.group(name).await? {
                Some(current) => break current,
                None if change.is_patch => return Err(Problem::not_found("group", name).into()),
                None => {}
            }
            let spec = with_name_checked(name, change.applied_to(None))?;
            if change.is_dry_run {
                return Ok(answer(spec, etag(GroupId(0), 0), true));
            }
            // If someone else has just created it, this replaces theirs.
            if let Some(id) = self.store.insert_group(name, &spec, &user.name).await? {
                // Its first round, so that its status is there when the answer is.
                self.dispatch.write(id, |_| Ok(())).await?;
                return Ok(answer(spec, etag(id, 1), true));
            }
        };
        if change.is_dry_run {
            return Ok(answer(change.applied_to(Some(&current))?, etag(current.id, current.version), false));
        }

        let (id, actor) = (current.id, user.name.clone());
        let replace = self.dispatch.write(id, move |ledger| {
            // Under the lock, so that two patches both count and If-Match cannot be overtaken.
            let current =
                StoredGroup { id, version: ledger.group().version, spec: ledger.group().spec.clone() };
            ledger.replace_spec(change.applied_to(Some(&current))?, &actor)?;
            Ok((ledger.group().spec.clone(), ledger.group().version))
        });
        let (spec, version) = replace.await?;
        Ok(answer(spec, etag(id, version), false))
    }

    pub async fn delete_group(
        &self,
        user: &User,
        name: &str,
        force: bool,
        mode: Mode,
    ) -> Result<Outcome<Group>> {
        let StoredGroup { id, spec, .. } = self.find_group(user, Permission::Administer, name).await?;
        let forecast = self.act(user, id, Act::DeleteGroup { force }, mode).await?;
        Ok(Outcome { item: Group::new(name.to_owned(), spec), forecast })
    }

    /// When the group was deleted, unless there is one of this name now.
    pub async fn group_deleted_at(&self, user: &User, name: &str) -> Result<Option<Time>> {
        user.require(Permission::See)?;
        user.require_group(name)?;
        Ok(self.store.group_deleted_at(name).await?)
    }

    /// Without a `body` it withdraws the demand.
    pub async fn report_demand(
        &self,
        user: &User,
        name: &str,
        body: Option<Value>,
    ) -> Result<Option<DemandStatus>> {
        let group = self.find_group(user, Permission::Operate, name).await?;
        let report = body.map(DemandReport::read).transpose()?;
        self.dispatch.write(group.id, move |ledger| ledger.report_demand(report)).await
    }

    pub async fn launch(&self, user: &User, name: &str, body: Value) -> Result<Page<Executor>> {
        let (group, actor) = (self.find_group(user, Permission::Operate, name).await?, user.name.clone());
        let request @ LaunchRequest { count, .. } = LaunchRequest::read(body)?;
        let ids =
            self.dispatch.write(group.id, move |ledger| ledger.launch_by_hand(&request, &actor)).await?;
        Ok(self
            .store
            .executors(&ExecutorFilter { ids, ..ExecutorFilter::default() }, &Listing::first(count))
            .await?)
    }
}
