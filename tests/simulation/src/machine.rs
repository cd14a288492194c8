//! The machine that the gateway runs on: its home, and starting, stopping and killing it.

use std::{
    cell::{Cell, RefCell},
    fs,
    path::Path,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use sshledger_admin::{
    Gateway,
    operator::{AgentChange, AgentSpec, ConnectionChange, Consent, LoginChange},
};
use sshledger_events::{ManualCommitter, Mode, Setting};
use sshledger_keys::parse_host_key;
use sshledger_ledger::Home;
use sshledger_projections::State;
use tempfile::TempDir;

use super::{
    disk,
    notes::{note, notes},
    people, scheduler,
};

pub const CONNECTIONS: [&str; 3] = ["a", "b", "c"];
pub const AGENTS: [&str; 2] = ["first", "second"];
pub const EXPIRY: Duration = Duration::from_secs(90);
pub const GRACE: Duration = Duration::from_secs(40);
const HOST_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFhmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZm";

pub struct Machine {
    /// Set once the gateway has started.
    serving: Rc<RefCell<Option<Arc<Gateway>>>>,
    pub home: TempDir,
}

impl Machine {
    /// In memory where there is a place for that, since the real syncs prove nothing here and cost the most.
    fn empty() -> Self {
        Self { serving: Rc::default(), home: TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap() }
    }

    pub fn with_copy_of(home: &Path) -> Self {
        let machine = Self::empty();
        copy(home, machine.home.path());
        machine
    }

    /// A home with the connections, the agents and short limits.
    pub async fn furnished_home() -> TempDir {
        let machine = Self::empty();
        let operator = people::operator(&machine.boot_fully().await);
        let furnish = async move {
            for (name, mode) in CONNECTIONS.into_iter().zip([Mode::Auto, Mode::Ask, Mode::Ask]) {
                let [name, user, host] = [name, "user", "127.0.0.1"].map(|text| Some(text.to_owned()));
                let (login, mode) = (Some(LoginChange::Agent), Some(mode));
                let added =
                    operator.add_connection(ConnectionChange { name, user, host, login, mode, ..Default::default() });
                let (added, key) = (added.await.unwrap(), parse_host_key(HOST_KEY, false).unwrap());
                operator.trust(&added.name, (added.host, added.port), &[key]).await.unwrap();
            }
            for name in AGENTS.map(String::from) {
                let (client, expires_at, output_limit, owner) = Default::default();
                let spec = AgentSpec { name, client, expires_at, output_limit, owner, access: AgentChange::default() };
                operator.add_agent(spec).await.unwrap();
            }
            let limits = [
                (Setting::ApprovalWaitSec, 10),
                (Setting::PurposeWaitSec, 15),
                (Setting::ApprovalExpirySec, EXPIRY.as_secs()),
                (Setting::ScheduleGraceSec, GRACE.as_secs()),
                (Setting::FreeSpaceReserveBytes, 16 << 20),
            ];
            for (setting, value) in limits {
                operator.set_setting(setting, &value.to_string(), Consent::Given).await.unwrap();
            }
        };
        complete("furnishing", furnish).await;
        machine.stop().await;
        machine.home
    }

    pub fn into_home(self) -> TempDir {
        self.home
    }

    pub fn gateway(&self) -> Option<Arc<Gateway>> {
        self.serving.borrow().clone()
    }

    /// Opens the home. The rest of the start is a task, so it can be cut short.
    pub fn boot(&self) {
        note("the gateway starts");
        let open = || {
            Gateway::open(Home::existing_or_new(self.home.path()).unwrap(), &Default::default(), |_| {
                Arc::new(super::host::SimulatedHosts)
            })
        };
        let (gateway, committer) = ManualCommitter::of_log_opened_by(open);
        let (gateway, committer, serving) = (gateway.unwrap(), committer.unwrap(), Rc::clone(&self.serving));
        notes(|notes| {
            assert!(committer.synced() >= notes.synced, "the log has lost synced events");
            (notes.synced, notes.disk_fault) = (committer.synced(), None);
        });
        disk::copy_log(gateway.ledger.reader(), committer.synced());
        scheduler::spawn(disk::serve(committer, gateway.ledger.reader().clone()));
        scheduler::spawn(async move {
            match gateway.start(([127, 0, 0, 1], 0).into()).await {
                Ok(()) => drop(serving.replace(Some(gateway))),
                Err(error) => assert!(notes(|notes| notes.disk_fault.is_some()), "the start failed: {error}"),
            }
        });
    }

    pub async fn boot_fully(&self) -> Arc<Gateway> {
        disk::heal();
        self.boot();
        scheduler::run_until(Duration::from_secs(60), || self.gateway().is_some()).await;
        self.gateway().expect("the gateway starts")
    }

    pub fn kill(&self) {
        note("the process ends");
        scheduler::kill_all();
        self.serving.take();
        notes(|notes| {
            notes.waiting = 0;
            notes.ran.iter_mut().for_each(|ran| ran.stop = None);
        });
    }

    /// SIGTERM. Calls still come in while it is handled.
    pub fn terminate(&self) -> Rc<Cell<bool>> {
        note("the gateway is told to stop");
        let (gateway, is_stopped) = (self.gateway().unwrap(), Rc::new(Cell::new(false)));
        let stopped = Rc::clone(&is_stopped);
        scheduler::spawn(async move {
            let closed = gateway.stop("SIGTERM").await;
            assert!(closed.is_ok() || notes(|notes| notes.disk_fault.is_some()), "the stop failed: {closed:?}");
            // The real commit thread would have been joined.
            let _ = gateway.ledger.sync().await;
            stopped.set(true);
        });
        is_stopped
    }

    /// Gives the projections as the gateway had them at its end.
    pub async fn stop(&self) -> State {
        let is_stopped = self.terminate();
        assert!(scheduler::run_until(Duration::from_secs(60), || is_stopped.get()).await, "the gateway never stops");
        let state = self.gateway().unwrap().ledger.state().clone();
        self.kill();
        state
    }
}

async fn complete(what: &str, task: impl Future<Output = ()> + 'static) {
    super::notes::attend(task);
    let is_done = || notes(|notes| notes.waiting == 0);
    assert!(scheduler::run_until(Duration::from_secs(60), is_done).await, "{what} never ends");
}

fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            fs::create_dir(&target).unwrap();
            copy(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}
