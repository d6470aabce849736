//! Every call comes back as it was written, and what requests share is stored once.

use serde_json::{Value, json};

use super::*;
use crate::config::Redactor;
use crate::record::TrialDir;

fn words(random: &mut fastrand::Rng, count: usize) -> String {
    String::from_iter((0..count).map(|_| format!("{:x} ", random.u32(..))))
}

fn add(log: &CallLog, body: &[u8]) {
    let call = log.add_request(CallStart::default(), body).unwrap();
    log.add_answer(call, b"first\n", None).unwrap();
    log.add_answer(call, call.to_string().as_bytes(), Some(CallEnd::default())).unwrap();
}

#[test]
fn every_request_comes_back_whatever_changes_between_them_and_wherever_a_crash_cuts_the_file() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let dir = TrialDir(folder.path().into());
        let mut log = CallLog::new(dir.clone(), Redactor::default());
        let mut conversations = vec![Vec::new(); random.usize(1..12)];
        let mut sent = Vec::new();
        for _ in 0..40 {
            let body: &mut Vec<u8> = random.choice(&mut conversations).unwrap();
            let start = random.usize(..=body.len());
            let end = if random.bool() { start } else { random.usize(start..=body.len()) };
            let count = random.usize(..2000);
            let text = if random.bool() { words(&mut random, count) } else { "again ".repeat(count) };
            body.splice(start..end, text.into_bytes());
            add(&log, body);
            sent.push(body.clone());
            if random.u8(..8) == 0 {
                let whole = fs_err::metadata(dir.calls_path()).unwrap().len();
                log.add_request(CallStart::default(), b"torn").unwrap();
                let file = fs_err::OpenOptions::new().write(true).open(dir.calls_path()).unwrap();
                file.set_len(random.u64(whole..file.metadata().unwrap().len())).unwrap();
                log = CallLog::new(dir.clone(), Redactor::default());
            }
        }
        let calls = Vec::from_iter(dir.calls());
        assert_eq!(calls.len(), sent.len(), "seed {seed}");
        for ((call, body), number) in calls.iter().zip(sent).zip(1..) {
            assert!(*call.request == body && call.number == number, "seed {seed}, call {number}");
            assert_eq!(call.answer, format!("first\n{number}").as_bytes(), "seed {seed}");
        }
    }
}

/// As Claude Code's, with a mark that moves, and an end that follows the messages.
#[test]
fn ten_times_the_turns_take_ten_times_the_disk_also_beside_other_conversations() {
    let mut random = fastrand::Rng::with_seed(1);
    let folder = tempfile::tempdir().unwrap();
    let dir = TrialDir(folder.path().into());
    let log = CallLog::new(dir.clone(), Redactor::default());
    let tools = words(&mut random, 500);
    let mut history = String::new();
    let mut sizes = Vec::new();
    for turn in 1..=1000 {
        let message: Value =
            json!({"role": "user", "content": if turn % 3 == 0 { "Go on.".into() } else { words(&mut random, 8) }});
        add(&log, format!(r#"{{"messages":[{history}{{"cache":1,"last":{message}}}],"tools":"{tools}"}}"#).as_bytes());
        history += &format!("{message},");
        if turn % 10 == 0 {
            add(&log, format!(r#"{{"messages":["{}"],"tools":"{tools}"}}"#, words(&mut random, 8)).as_bytes());
        }
        sizes.push(fs_err::metadata(dir.calls_path()).unwrap().len());
    }
    assert!(sizes[999] <= 12 * sizes[99], "{} and {}", sizes[99], sizes[999]);
}

#[test]
fn calls_come_in_the_order_of_their_requests_and_one_without_an_end_holds_back_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let dir = TrialDir(folder.path().into());
    let log = CallLog::new(dir.clone(), Redactor::default());
    let numbers = [(); 3].map(|()| log.add_request(CallStart::default(), b"{}").unwrap());
    for number in [numbers[2], numbers[0]] {
        log.add_answer(number, b"", Some(CallEnd::default())).unwrap();
    }
    assert_eq!(
        Vec::from_iter(dir.calls().map(|call| (call.number, call.end.is_some()))),
        [(1, true), (2, false), (3, true)]
    );
}
