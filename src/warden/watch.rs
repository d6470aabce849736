//! Watches a grading from outside the tests' processes, so that they can neither see it nor be slowed by it.

use std::io;
use std::path::Path;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use crate::activity::Activity;
use crate::attribution::Attribution;
use crate::inotify::{self, Inotify, Notice};
use crate::link::{self, Event, Link};
use crate::process::Table;
use crate::protocol::{
    Author, Control, FOLDER, Release, Reply, Seen, Spare, TEST_SCRIPT, TESTS, VERIFIER_LOGS, WatchPlan,
};
use crate::services::Services;
use crate::sightings::Sightings;
use crate::still;

/// How long the watch waits for a notice: while it samples the processes, and while it does not.
const SAMPLING_MS: i32 = 2;
const RESTING_MS: i32 = 10;
/// After so many notices with no pause, they are let gather. Waking for each would cost the tests their CPU.
const BURST: u32 = 20;
const GATHERING: Duration = Duration::from_millis(2);
/// Nothing there is put back.
const UNWATCHED: [&str; 6] = ["/proc", "/sys", "/dev/pts", FOLDER, TESTS, VERIFIER_LOGS];

struct Watch<'a> {
    plan: &'a WatchPlan,
    inotify: Inotify,
    sightings: Sightings,
    services: Services,
    /// Present if anything but the tests can run.
    attribution: Option<Attribution>,
}

/// Answers `Watching`, and `Watched` once it is told to stop. What it let run is frozen again either way.
pub fn serve(plan: &WatchPlan, spare: &Spare, link: &Link) -> io::Result<()> {
    let mut watch = Watch::begin(plan)?;
    link::send(&Reply::Watching);
    let outcome = watch.follow(link);
    if watch.services.may_run {
        still::still(false, spare)?;
    }
    if outcome? {
        link::send(&Reply::Watched { seen: watch.finish() });
    }
    Ok(())
}

impl<'a> Watch<'a> {
    fn begin(plan: &'a WatchPlan) -> io::Result<Self> {
        let mut inotify = Inotify::open();
        let table = Table::read()?;
        let mut services = Services::new(plan, &table);
        let activity = Activity::begin(&table);
        let has_daemons = !activity.pids_of(Author::Daemons).is_empty();
        let is_needed = services.may_run || (has_daemons && !plan.written_folders.is_empty());
        let attribution = is_needed.then(|| Attribution::new(activity));
        // Only now, because the attribution reads the services' scripts.
        let sightings = Sightings::begin(&plan.files, &mut inotify);
        if is_needed {
            // A write that is not seen counts as the tests', so the watch is whole without these.
            let is_complete = inotify.is_complete;
            for folder in &plan.written_folders {
                inotify.add_tree(folder.as_ref(), inotify::ANY_CHANGE, is_unwatched);
            }
            inotify.is_complete = is_complete;
        }
        if plan.services == Release::All {
            services.release_all(&table);
        }
        Ok(Self { plan, inotify, sightings, services, attribution })
    }

    /// Returns false if the runner has gone.
    fn follow(&mut self, link: &Link) -> io::Result<bool> {
        let timeout_ms = if self.attribution.is_some() { SAMPLING_MS } else { RESTING_MS };
        let mut burst = 0;
        loop {
            match link.events.try_recv() {
                Ok(Event::Control(Control::Stop)) => return Ok(true),
                Ok(Event::RunnerGone) | Err(TryRecvError::Disconnected) => return Ok(false),
                _ => {}
            }
            let waited_from = Instant::now();
            let notices = self.inotify.read(timeout_ms);
            burst = if waited_from.elapsed() < GATHERING / 2 { burst + 1 } else { 0 };
            self.hear(notices);
            self.services.answer_calls()?;
            if burst > BURST {
                std::thread::sleep(GATHERING);
            }
        }
    }

    fn hear(&mut self, mut notices: Vec<Notice>) {
        notices.iter().for_each(|notice| self.sightings.hear(notice));
        let Some(attribution) = &mut self.attribution else { return };
        let Sightings { tests, rewards, .. } = &self.sightings;
        notices.retain(|notice| match notice.is(inotify::ANY_CHANGE) {
            true => {
                !is_unwatched(&notice.path) || tests.contains_key(&notice.path) || rewards.contains_key(&notice.path)
            }
            false => {
                self.services.may_run && notice.is(inotify::OPENED | inotify::READ) && tests.contains_key(&notice.path)
            }
        });
        let is_new_folder = |it: &&Notice| it.is(inotify::OF_FOLDER) && it.is(inotify::CREATED | inotify::MOVED_TO);
        let new_folders = Vec::from_iter(notices.iter().filter(is_new_folder).map(|notice| notice.path.clone()));
        attribution.hear(notices, !self.inotify.has_backlog);
        if self.plan.written_folders.is_empty() {
            return;
        }
        for folder in &new_folders {
            self.inotify.add_tree(folder, inotify::ANY_CHANGE, is_unwatched);
        }
    }

    fn finish(mut self) -> Seen {
        // A daemon may keep the notices coming.
        for _ in 0..100 {
            let notices = self.inotify.read(0);
            if notices.is_empty() {
                break;
            }
            self.hear(notices);
        }
        let mut seen =
            Seen { is_complete: self.inotify.is_complete, services: self.services.released, ..Seen::default() };
        if let Some(attribution) = &mut self.attribution {
            (seen.writes, seen.service_keeps_a_store) = attribution.finish();
            for (path, test) in &mut self.sightings.tests {
                // The kernel and the shell each open the script, and the shell reads on after each of its commands.
                let is_only_run = test.path == TEST_SCRIPT && test.opens <= 2 && !test.is_edited;
                test.met_a_service = attribution.met_a_service.contains(path) && !is_only_run;
            }
            for (path, reward) in &mut self.sightings.rewards {
                reward.met_a_service = attribution.met_a_service.contains(path);
                reward.met_a_service_alone = attribution.met_a_service_alone.contains(path);
            }
        }
        (seen.loads, seen.tests, seen.rewards) = self.sightings.finish();
        seen
    }
}

fn is_unwatched(path: &Path) -> bool {
    UNWATCHED.iter().any(|folder| path.starts_with(folder))
}
