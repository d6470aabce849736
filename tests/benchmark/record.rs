//! What the record of a long conversation takes, and how soon its page opens. That needs `LHTB_TEST_CHROMIUM`.

use crate::support::browser::Browser;
use crate::support::{Scratch, finish};
use crate::{Goal, REPEATS, median, row, timed};

/// It prints 400 bytes, half of which compress away.
const STEP: &str = "head -c 200 /dev/urandom | basenc --base16";

pub fn measure() {
    let scratch = Scratch::new();
    for (task, turns) in [("short", 100), ("long", 1000)] {
        scratch.talked_task(task, &vec![STEP; turns - 1].join("\n"), "true");
    }
    finish(&mut scratch.job_of_talkers(&["talker"], &[])).exits(0);
    let [short, long] =
        ["short", "long"].map(|task| scratch.trial(task).join("calls.zst").metadata().unwrap().len() as f64);
    row("The record of 100 turns", short / 1e3, "kB", None);
    row("  of 1,000, against that", long / short, "times", Some(Goal::Under(12.0)));

    let seconds = timed(|| scratch.run(&["report", "jobs/job", "--html", "-o", "site/"]).exits(0)).0;
    row("Writing the site of both", seconds, "s", None);
    if std::env::var_os("LHTB_TEST_CHROMIUM").is_some() {
        let pages = std::fs::read_dir(scratch.path("site/trials")).unwrap().map(|page| page.unwrap().path());
        let page = pages.max_by_key(|page| page.metadata().unwrap().len()).unwrap();
        let mut browser = Browser::start();
        let mut open = || {
            browser.open(&scratch.path("site/index.html"), 1280);
            timed(|| {
                browser.open(&page, 1280);
                browser.screenshot(&scratch.path("page.png"));
            })
        };
        let seconds = median((0..REPEATS).map(|_| open().0));
        row("  the page of 1,000 turns is drawn in", seconds, "s", Some(Goal::Under(1.0)));
    }
}
