//! Stand-ins for tasks in SForge's format.

use serde_json::{Value, json};

use super::images::{Images, ensure_base};
use super::{BASE_IMAGE, Scratch, unique};

/// Its score is the number in `out/score`. `judges-own` shows that the image's files are still beside the work.
const JUDGE: &str = r#"sleep $(cat out/delay || echo 0); test -e out/judges-own -a ! -e out/tests -a ! -e notes &&
    echo "{\"score\": $(cat out/score), \"summary\": \"hint-$(cat out/score)\", \"details\": [{\"name\": \"check\", \"status\": \"FAILED\", \"message\": \"why\"}]}""#;

/// `tasks/climb.json`, an offline task with released images. A score of 1000 is the full reward.
pub fn climb(scratch: &Scratch) -> Images {
    ensure_base();
    let name = unique("bench");
    let images = Images::default();
    images.derive(&format!("{name}.work.climb:v1"), BASE_IMAGE, &[], "mkdir -p /work/out");
    images.derive(&format!("{name}.judge.climb:v1"), BASE_IMAGE, &[], "mkdir -p /work/out; touch /work/out/judges-own");
    let task = json!({
        "task_id": "climb", "name": "Climb", "base_image": "plain", "platform": "linux/amd64", "cwd": "/work",
        "submit_paths": ["out/"], "internet": false,
        "work": {"image_tag": "v1", "agent_query": "Raise the score."},
        "judge": {
            "image_tag": "v1", "eval_cmd": JUDGE, "parser": "structured_json", "selection": "score_first",
            "rescale": {"kind": "linear", "lower": 0, "upper": 1000},
        },
    });
    scratch.write("tasks/BENCHMARK.yaml", format!("name: {name}\nbase_images: {{plain: {{}}}}\n"));
    scratch.write("tasks/climb.json", task.to_string());
    images
}

impl Scratch {
    pub fn edit_climb(&self, edit: impl FnOnce(&mut Value)) -> &Self {
        let mut task = self.json("tasks/climb.json");
        edit(&mut task);
        self.write("tasks/climb.json", task.to_string())
    }

    /// As `instruct`.
    pub fn instruct_climb(&self, blocks: &[(&str, &str)]) -> &Self {
        let blocks = String::from_iter(blocks.iter().map(|(kind, code)| format!("\n```sh {kind}\n{code}\n```\n")));
        self.edit_climb(|task| task["work"]["agent_query"] = format!("Do this.\n{blocks}").into())
    }
}

/// Those of one kind.
pub fn rounds(result: &Value, kind: &str) -> Vec<Value> {
    let all = result["lhtb_docker"]["steps"][0]["rounds"].as_array().cloned().unwrap_or_default();
    all.into_iter().filter(|round| round["kind"] == kind).collect()
}
