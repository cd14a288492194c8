use std::{fs, os::unix::fs::FileExt, path::PathBuf, process::Command, sync::Arc};

use proptest::{prelude::*, sample::Index, strategy::ValueTree, test_runner::RngSeed};
use sshledger_events::*;
use sshledger_projections::Selection;
use sshledger_replay::rebuild;
use tempfile::TempDir;

use super::{DIRECTORY, ROOT};
use crate::{Home, Ledger, StoreKey};

#[derive(Clone, Copy, Debug)]
enum Step {
    Request,
    Output,
    Finish,
    StartJob,
    JobOutput,
    Erase,
    Rotate,
    Save,
    Restart,
    RemoveAFile,
    ChangeAByte,
    CutAFile,
}

struct Scene {
    ledger: Arc<Ledger>,
    home: TempDir,
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().unwrap()
}

impl Scene {
    fn open(home: TempDir) -> Self {
        let opened = Ledger::open(Home::existing_or_new(&home.path().join("home")).unwrap(), &StoreKey::InHome);
        Self { ledger: Arc::new(opened.unwrap().0), home }
    }

    fn restart(self) -> Self {
        self.ledger.close().unwrap();
        drop(self.ledger);
        Self::open(self.home)
    }

    fn went_on_from_a_snapshot(&self) -> bool {
        self.ledger.snapshots.latest.lock().unchecked.is_some()
    }

    fn files(&self) -> Vec<PathBuf> {
        let found = fs::read_dir(self.ledger.home.path().join(DIRECTORY)).into_iter().flatten();
        let mut files = Vec::from_iter(found.map(|found| found.unwrap().path()));
        files.sort();
        files
    }

    async fn assert_as_a_full_replay(&self) {
        self.ledger.sync().await.unwrap();
        let replayed = rebuild(self.ledger.reader(), &self.ledger.current_anchors().unwrap()).unwrap();
        assert!(*self.ledger.state() == replayed.state);
        assert!(self.ledger.snapshots.damage().is_none());
    }

    /// The folds read no call's body, so any of a fitting kind will do. None if the step does not fit the state.
    fn take(&self, step: Step, pick: Index) -> Option<()> {
        let mut guard = self.ledger.lock();
        let state = guard.state();
        let (id, calls) = (CallId(state.end.reverse_bits()), state.history.calls());
        let call = calls.get(pick.index(calls.len().max(1)));
        let open = call.filter(|call| !call.status.is_final()).map(|call| call.next_labels());
        let job = call.and_then(|call| state.jobs.started_by(call.id));
        let chunk = Body::Stdout(Chunk { data: "text".into() });
        let (labels, body) = match step {
            Step::Request => {
                let (agent, session, connection) = (Some(AgentId(1)), Some(SessionId(1)), Some(ConnectionId(1)));
                let (tool, key, parent) = (Some(Tool::Exec), Some(id.0), open.and_then(|group| group.call));
                let (action, context) = (Action::ListConnections { name: None, tag: None }, RequestContext::default());
                let client = Client { name: None, address: "here".into() };
                (
                    Labels { call: Some(id), agent, session, connection, tool, key, parent, ..Labels::default() },
                    Body::Requested(Request { action, client, context, digest: None, elevates: false }),
                )
            }
            Step::Output => (Labels { length: Some(4), ..open? }, chunk),
            Step::Finish => {
                (Labels { outcome: Some(Status::Done), last: true, ..open? }, Body::Finished(Finished::done(None)))
            }
            Step::StartJob => (
                Labels { call: Some(id), previous: None, parent: open?.call, ..open.filter(|_| job.is_none())? },
                Body::JobCreated(JobCreated { env: None, ends_at: None }),
            ),
            Step::JobOutput => (Labels { length: Some(4), ..job?.next_labels() }, chunk),
            Step::Erase => {
                let mut selection = Selection::default();
                state.select(&call.filter(|call| state.why_kept(call).is_none())?, false, &mut selection);
                (Labels::default(), Body::Erased(selection.into_event(None, "old".into(), false)))
            }
            Step::Rotate => {
                let next = self.ledger.secrets.signer(&crate::new_origin());
                return guard.hand_over(next, Actor::gateway()).ok();
            }
            _ => return self.damage(step, pick),
        };
        guard.record_any(labels, &body).unwrap();
        Some(())
    }

    fn damage(&self, step: Step, pick: Index) -> Option<()> {
        let files = self.files();
        let path = files.get(pick.index(1 << 20) % files.len().max(1))?;
        let (bytes, file) = (fs::read(path).unwrap(), fs::File::options().write(true).open(path).unwrap());
        let at = pick.index(bytes.len().max(1));
        match step {
            Step::RemoveAFile => fs::remove_file(path),
            Step::CutAFile => file.set_len(at as u64),
            _ => file.write_all_at(&[bytes.get(at)? ^ 1], at as u64),
        }
        .ok()
    }
}

fn steps() -> impl Strategy<Value = Vec<(Step, Index)>> {
    use Step::*;
    let often = [Request, Request, Output, Finish, StartJob, JobOutput].repeat(6);
    let seldom = [Erase, Erase, Rotate, Save, Save, Save, Restart, Restart, RemoveAFile, ChangeAByte, CutAFile];
    prop::collection::vec((prop::sample::select([&often[..], &seldom].concat()), any::<Index>()), 100..250)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12, rng_seed: RngSeed::Fixed(3), max_shrink_iters: 50, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn the_state_is_that_of_a_full_replay_whatever_becomes_of_the_snapshot(steps in steps()) {
        runtime().block_on(async {
            let mut scene = Scene::open(TempDir::new().unwrap());
            for (step, pick) in steps {
                match step {
                    Step::Save => scene.ledger.save_snapshot().await.unwrap(),
                    Step::Restart => {
                        scene = scene.restart();
                        scene.assert_as_a_full_replay().await;
                    }
                    _ => drop(scene.take(step, pick)),
                }
            }
            scene.assert_as_a_full_replay().await;
            scene.ledger.save_snapshot().await.unwrap();
            scene = scene.restart();
            assert!(scene.went_on_from_a_snapshot());
            scene.assert_as_a_full_replay().await;
        });
    }
}

#[test]
fn the_state_of_each_stored_format_comes_back_from_a_snapshot() {
    for format in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures")).unwrap() {
        let (home, packed) = (TempDir::new().unwrap(), format.unwrap().path().join("home.tar.gz"));
        assert!(Command::new("tar").arg("-xzf").arg(packed).arg("-C").arg(home.path()).status().unwrap().success());
        runtime().block_on(async {
            let mut scene = Scene::open(home);
            scene.ledger.save_snapshot().await.unwrap();
            scene = scene.restart();
            assert!(scene.went_on_from_a_snapshot() && !scene.ledger.state().history.calls().is_empty());
            scene.assert_as_a_full_replay().await;
        });
    }
}

#[test]
fn a_snapshot_of_another_home_or_of_another_course_of_the_log_is_not_used() {
    runtime().block_on(async {
        let copy = |from: PathBuf, to: PathBuf| {
            assert!(Command::new("cp").arg("-aT").args([from, to]).status().unwrap().success())
        };
        let (first, twin) = (Scene::open(TempDir::new().unwrap()), TempDir::new().unwrap());
        copy(first.home.path().into(), twin.path().into());
        let others = [Scene::open(twin), Scene::open(TempDir::new().unwrap())];
        for scene in others.iter().chain([&first]) {
            let started = Body::GatewayStopped(GatewayStopped { signal: "none".into() });
            scene.ledger.lock().record_any(Labels::default(), &started).unwrap();
        }
        first.ledger.save_snapshot().await.unwrap();
        assert!(first.ledger.home.path().join(DIRECTORY).join(ROOT).exists());
        for other in others {
            copy(first.ledger.home.path().join(DIRECTORY), other.ledger.home.path().join(DIRECTORY));
            let other = other.restart();
            assert!(!other.went_on_from_a_snapshot() && other.files().is_empty());
        }
    });
}

#[test]
fn replaced_pages_do_not_pile_up() {
    runtime().block_on(async {
        let scene = Scene::open(TempDir::new().unwrap());
        let pick = any::<Index>().new_tree(&mut proptest::test_runner::TestRunner::deterministic()).unwrap().current();
        for _ in 0..30 {
            scene.take(Step::Request, pick);
            scene.ledger.save_snapshot().await.unwrap();
        }
        let (files, in_use) = (scene.files(), scene.ledger.snapshots.latest.lock().bytes_in_use.unwrap());
        assert!(files.len() == 2 && files[0].metadata().unwrap().len() <= 3 * in_use);
    });
}
