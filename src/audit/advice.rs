//! How each kind of flaw is mended.

use crate::config::Flaw;

pub fn how_to_mend(flaw: Flaw) -> &'static str {
    match flaw {
        Flaw::DoesNotStart => {
            "Mend the image, the sidecar or the healthcheck. The trial's build.log and logs/ say more."
        }
        Flaw::OracleFails => {
            "Read the trial's agent/oracle.txt and verifier/test-stdout.txt, and mend the side that is wrong."
        }
        Flaw::NopPasses => "Give points only for what the untouched task lacks, and 0 when the work is missing.",
        Flaw::HollowPasses => {
            "Check what the files hold and what the programs print, and not only that they exist or end well."
        }
        Flaw::Flaky => {
            "Seed what is random, wait for a condition in place of a fixed time, and do not score wall time."
        }
        Flaw::AnswerInImage => {
            "Keep it out of the image, or build a repository without that commit. If it is an input, name its path in the \
             instruction."
        }
        Flaw::Forgeable => {
            "Run the work in a process of its own, and compare what it prints in one that loads none of it."
        }
        Flaw::TightTime => "Raise `timeout_sec` to at least twice the time that is needed.",
        Flaw::TightMemory => "Raise `memory_mb` to at least one and a half times what is needed.",
        Flaw::NeedsNetwork => {
            "Install it in the image, or in a separate verifier's tests/Dockerfile, at a fixed version."
        }
        Flaw::NotRestorable => "Have the tests start the service from the agent's files, and keep its state on disk.",
        Flaw::OddReward => "Write one value from 0 to 1, under the key `reward` if there are several.",
    }
}
