//! Finding and ending the processes that descend from a minder, whatever group or session they have moved to.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::Read,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getsid},
};
use rustix::param::{clock_ticks_per_second, page_size};
use tokio::{sync::Mutex, task::spawn_blocking, time::sleep};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// What outlasts SIGKILL by this long belongs to another user, or is stuck in the kernel.
pub(crate) const KILL_WAIT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Member {
    pub pid: Pid,
    parent: Pid,
    pub session: Pid,
    pub name: String,
    /// These two are 0 where there is no `/proc`.
    pub resident_bytes: u64,
    /// With that of the children that it has waited for.
    pub cpu_ms: u64,
}

impl Member {
    /// From `/proc`. `None` if it has ended.
    pub fn read(pid: Pid) -> Option<Self> {
        let mut stat = [0; 1024];
        let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
        let stat = String::from_utf8_lossy(&stat[..length]);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        let number = |position: usize| fields.get(position)?.parse::<u64>().ok();
        // A process whose first thread has ended looks like a zombie too.
        let is_dead = *fields.first()? == "Z" && number(17)? == 1;
        let member = Member {
            pid,
            parent: self::pid(fields.get(1)?)?,
            session: self::pid(fields.get(3)?)?,
            name: name.to_owned(),
            resident_bytes: number(21)? * page_size() as u64,
            cpu_ms: (11..15).filter_map(number).sum::<u64>() * 1000 / clock_ticks_per_second(),
        };
        (!is_dead).then_some(member)
    }

    pub fn signal(&self, signal: Signal) {
        // It has just ended, or nothing can be done about it.
        let _ = kill(self.pid, signal);
    }
}

/// The machine's living processes, each listed under its parent and under the leader of its session.
pub(crate) struct Table(HashMap<Pid, Vec<Member>>);

impl Table {
    pub fn read() -> Self {
        let mut table = HashMap::<_, Vec<_>>::new();
        for member in if cfg!(target_os = "linux") { from_proc() } else { from_ps() } {
            table.entry(member.parent).or_default().push(member.clone());
            table.entry(member.session).or_default().push(member);
        }
        Self(table)
    }

    pub fn family_of(&self, minder: Pid) -> Vec<Member> {
        let (mut family, mut seen, mut elders) = (Vec::new(), HashSet::from([minder]), vec![minder]);
        while let Some(elder) = elders.pop() {
            for member in self.0.get(&elder).into_iter().flatten().filter(|member| seen.insert(member.pid)) {
                elders.push(member.pid);
                family.push(member.clone());
            }
        }
        family
    }
}

fn from_proc() -> Vec<Member> {
    let read = |entry: fs::DirEntry| Member::read(pid(entry.file_name().to_str()?)?);
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

fn from_ps() -> Vec<Member> {
    let mut ps = Command::new("ps");
    let listing = ps.args(["-A", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "ucomm="]).output();
    let read = |line: &str| {
        let mut fields = line.split_whitespace();
        let (pid, parent) = (pid(fields.next()?)?, pid(fields.next()?)?);
        fields.next().filter(|state| !state.starts_with('Z'))?;
        let (session, name) = (getsid(Some(pid)).ok()?, fields.next()?.to_owned());
        Some(Member { pid, parent, session, name, resident_bytes: 0, cpu_ms: 0 })
    };
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing).lines().filter_map(read).collect()
}

fn pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}

pub(crate) fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_PAUSE), |pause| Some((*pause * 2).min(LONGEST_PAUSE)))
}

/// Lets tasks that end together share a reading of the table, which would otherwise cost the square of their number.
#[derive(Default)]
pub(crate) struct Census(Mutex<Option<(Instant, Arc<Table>)>>);

impl Census {
    pub async fn family_of(&self, minder: Pid) -> Vec<Member> {
        self.recent_family_of(minder, Duration::ZERO).await
    }

    /// As it was up to `age` ago.
    pub async fn recent_family_of(&self, minder: Pid, age: Duration) -> Vec<Member> {
        let asked_at = Instant::now();
        let mut latest = self.0.lock().await;
        if latest.as_ref().is_none_or(|(begun_at, _)| *begun_at + age <= asked_at) {
            *latest = spawn_blocking(|| (Instant::now(), Arc::new(Table::read()))).await.ok();
        }
        latest.as_ref().map(|(_, table)| table.family_of(minder)).unwrap_or_default()
    }

    /// Asks the chosen members to end, and kills those that do not.
    pub async fn end(&self, minder: Pid, is_chosen: impl Fn(&Member) -> bool) {
        let chosen = async || Vec::from_iter(self.family_of(minder).await.into_iter().filter(&is_chosen));
        for member in chosen().await {
            member.signal(Signal::SIGTERM);
            // One that is stopped could not act on it.
            member.signal(Signal::SIGCONT);
        }
        let asked_at = Instant::now();
        for pause in pauses() {
            sleep(pause).await;
            let (waited, left) = (asked_at.elapsed(), chosen().await);
            if waited >= GRACE {
                left.iter().for_each(|member| member.signal(Signal::SIGKILL));
            }
            if left.is_empty() || waited >= GRACE + KILL_WAIT {
                return;
            }
        }
    }
}
