//! What each recorded request adds to its conversation.

use super::*;
use crate::record::{Call, CallEnd, CallStart};

const PATHS: [&str; 3] = ["/v1/responses", "/v1/chat/completions", "/v1/messages"];

/// `history` has a role and a text for each message. The last carries a mark for the cache, as Claude Code's does.
fn call(path: &str, history: &[(&str, String)], answer: &str) -> Call {
    let message = |(index, (role, text)): (usize, &(&str, String))| match index + 1 == history.len() {
        true => json!({"role": role, "content": [{"type": "text", "text": text, "cache_control": {}}]}),
        false => json!({"role": role, "content": text}),
    };
    let key = if path == PATHS[0] { "input" } else { "messages" };
    let request = json!({"system": "Be good.", key: Vec::from_iter(history.iter().enumerate().map(message))});
    let answer = json!({
        "output": [{"type": "message", "content": answer}],
        "choices": [{"message": {"content": answer}}],
        "content": [{"type": "text", "text": answer}],
    });
    Call {
        number: 0,
        start: CallStart { path: path.into(), ..CallStart::default() },
        request: request.to_string().into_bytes().into(),
        answer: answer.to_string().into_bytes(),
        end: Some(CallEnd::default()),
    }
}

#[test]
fn each_prompt_is_new_once_and_only_a_shortened_history_is_a_compaction() {
    let mut compactions = 0;
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let path = PATHS[seed as usize % 3];
        let mut conversations = Conversations::default();
        let mut histories = vec![Vec::<(&str, String)>::new(); 3];
        let mut last = 0;
        for number in 0..40 {
            let index = if random.bool() { last } else { random.usize(..3) };
            let history = &mut histories[index];
            let can_be_shortened = std::mem::replace(&mut last, index) == index && history.len() > 6;
            let mut prompt =
                if random.bool() && !history.is_empty() { "Go on.".to_owned() } else { format!("Step {number}") };
            let choice = if can_be_shortened { random.u8(..4) } else { 3 };
            match choice {
                0 => prompt = format!("So far: {}", std::mem::take(history).pop().unwrap().1),
                1 => drop(history.drain(1..5)),
                _ => {}
            }
            if choice == 1 {
                prompt = format!("Step {number}");
            }
            history.push(("user", prompt.clone()));
            let answer = format!("This is the answer to call {number}.");
            let mut sent = Vec::new();
            let mut is_marked = false;
            if random.u8(..5) == 0 {
                let end = Some(CallEnd { failure: Some("down".into()), ..CallEnd::default() });
                let turn = conversations.read(&Call { answer: Vec::new(), end, ..call(path, history, "") }).unwrap();
                sent = turn.sent;
                is_marked = turn.follows_compaction;
            }
            let turn = conversations.read(&call(path, history, &answer)).unwrap();
            sent.extend(turn.sent);
            sent.retain(|said| !said.is_of_model());
            let system = (number == 0).then(|| Said::System("Be good.".into()));
            assert_eq!(sent, Vec::from_iter(system.into_iter().chain([Said::Prompt(prompt)])), "seed {seed}, {number}");
            assert_eq!(is_marked ^ turn.follows_compaction, choice < 2, "seed {seed}, call {number}");
            assert_eq!(turn.answer, [Said::Text(answer.clone())]);
            history.push(("assistant", answer));
            compactions += usize::from(choice < 2);
        }
    }
    assert!(compactions > 100, "{compactions}");
}
