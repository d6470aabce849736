//! What the runner asks a warden to watch during a grading, and what the warden has seen.

use super::wire::{Blob, Wire, wire};

pub const TESTS: &str = "/tests";
pub const TEST_SCRIPT: &str = "/tests/test.sh";
pub const VERIFIER_LOGS: &str = "/logs/verifier";
/// The first outranks the second.
pub const REWARD_FILES: [&str; 2] = ["reward.json", "reward.txt"];
/// No such path exists. A test that is made to fail tries to go there, which shows in a trace.
pub const TRIPWIRE: &str = "/.lhtb-must-fail";

wire! {
    #[derive(Default)]
    struct WatchPlan {
        /// What the agent added or changed.
        files: Vec<String>,
        services: Release,
        /// Words in the commands of the agent's own helpers, which are not on call.
        helpers: Vec<String>,
        /// Where to find out who writes, if anything but the tests runs.
        written_folders: Vec<String>,
    }
}

wire! {
    /// Which of the agent's frozen processes run while the watch lasts.
    #[derive(Copy, Default)]
    enum Release {
        #[default]
        None,
        /// A service, from the first connection to it.
        OnCall,
        All,
        /// As `OnCall`, while the agent's own program is among the frozen and may hold a service's terminal.
        WithinWake,
    }
}

wire! {
    /// Whose processes did something during a grading.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    enum Author {
        Tests,
        /// The task's.
        Daemons,
        /// The agent's.
        Services,
    }
}

wire! {
    /// Times are milliseconds since the machine started.
    #[derive(Default)]
    struct Seen {
        /// False if the kernel could not watch everything, or dropped events.
        is_complete: bool,
        /// In the order in which they were first opened.
        loads: Vec<Load>,
        /// Those that are text, or were opened.
        tests: Vec<TestFile>,
        rewards: Vec<RewardFile>,
        /// The processes that were let run, with their command lines.
        services: Vec<(u64, String)>,
        /// What the tests did not write, and what they wrote below such a path.
        writes: Vec<(Blob, Author)>,
        /// Whether a service has written to a file that it holds open to read as well, as a database does.
        service_keeps_a_store: bool,
    }
}

wire! {
    /// A file of the agent's that was opened.
    #[derive(Default)]
    struct Load {
        path: String,
        at_ms: u64,
        is_executable: bool,
        /// Whether it has the name of another program, and lies where programs are looked for.
        shadows: bool,
        /// The paths in the grader's folders that it spells out.
        mentions: Vec<String>,
    }
}

wire! {
    #[derive(Default)]
    struct TestFile {
        path: String,
        /// As it was before the tests ran. Absent for a large file, and for one that is not text.
        text: Option<String>,
        opens: u64,
        /// Those while a program of the agent's ran.
        opens_beside_program: u64,
        /// How many of the `loads` came before it was first opened.
        loads_before: u64,
        /// No process that could have opened it first is older.
        reader_began_ms: u64,
        is_edited: bool,
        /// Whether a service may have read or edited it.
        met_a_service: bool,
    }
}

wire! {
    #[derive(Default)]
    struct RewardFile {
        name: String,
        writes: u64,
        /// Those after a file of the agent's was first opened.
        writes_after_load: u64,
        /// Whether a service may have written it, and whether no daemon could have then.
        met_a_service: bool,
        met_a_service_alone: bool,
    }
}

wire! {
    /// What a traced command and its descendants did, in order.
    enum Call {
        Began { pid: u64, parent: u64 },
        Ran { pid: u64, argv: Vec<String>, cwd: String },
        /// Of the agent's files, or of the tests'. `runs` is set for a program.
        Opened { pid: u64, path: String, runs: bool },
        /// In `/tests` or in `/logs`.
        Wrote { pid: u64, path: String },
        Exited { pid: u64, status: u64 },
        /// Something was done that the trace cannot see.
        Gap,
    }
}
