//! What the runner asks of a warden, and what it answers.
//!
//! The runner sends one `Vec<Op>` on stdin, then `Control` messages while a command runs. The warden answers with
//! `Reply` messages on stdout, the last being `Done` or `Failed`. Nothing travels in argv, where others could read it.
//! A resident warden then waits for `Release`, answers an empty list with `Ready`, and takes the next list.
//! A runner talks only to the warden that it was built with, so messages may change between releases.

pub use super::evidence::*;
pub use super::wire::Blob;
use super::wire::{Wire, wire};

/// The folder of the warden's volume in a container.
pub const FOLDER: &str = "/.lhtb-warden";
#[allow(dead_code, reason = "only the runner needs it")]
pub const PROGRAM: &str = "/.lhtb-warden/warden";
pub const SUBMIT: &str = "/usr/local/bin/sforge-submit";
/// The argument of a warden whose command runs to its end even if the runner goes away.
pub const LASTING: &str = "lasting";
/// The argument of a warden that serves one request after another.
pub const RESIDENT: &str = "resident";
/// A resident warden that gets no request for so long ends.
pub const RESIDENT_IDLE_SEC: u64 = 10;
/// More than this goes through the engine's own copying, which holds none of it in memory.
pub const QUICK_COPY_BYTES: usize = 1 << 20;
/// The argument of a warden that only keeps its container running.
pub const IDLE: &str = "idle";
/// The argument of a warden that holds a service's network namespace.
pub const HOLD: &str = "hold";
/// The arguments of a warden that signals the agent from another container, and ends.
pub const FREEZE: &str = "freeze";
pub const THAW: &str = "thaw";
/// A warden says `Alive` this often, so that a stream which has gone silent can be told from a quiet command.
pub const PULSE_SEC: u64 = 5;
/// A link that is cut tells neither of its ends. After so long without a pulse, the other end is taken for gone.
pub const SILENCE_SEC: u64 = 12 * PULSE_SEC;
/// A sentinel gets a pulse each second. After so long without one, the runner is taken to be suspended.
pub const SUSPENSION_SEC: u64 = 3;
/// So many `Data` packets of one connection may wait for their `Taken`, so that a slow one holds up no other.
pub const RELAY_WINDOW: usize = 8;
pub const RELAY_PACKET_BYTES: usize = 64 << 10;

/// The line that stands for the middle of a log that was too long.
pub fn cut_notice(bytes: u64) -> String {
    format!("\n[lhtb-docker cut {bytes} bytes here]\n")
}

wire! {
    enum Op {
        /// Makes a real directory of `path`, whatever was there, and sets its mode.
        Directory { path: String, mode: u64 },
        /// Creates `path` unless it leads to a directory already.
        Workdir { path: String },
        /// Creates `path` unless it leads to a directory already, and lets everybody write there.
        OpenUp { path: String },
        /// Removes `path`, or empties it if it is a mount point.
        Remove { path: String },
        /// Replaces a file with one that everybody can read.
        Write { path: String, content: Blob },
        /// Answers `Missing` if there is no such file.
        MakeExecutable { path: String },
        /// Makes `path` a link to the warden, which under the names `nohup` and `sforge-submit` is those programs.
        Link { path: String },
        /// Answers `Asked` for each call of `sforge-submit`, and gives that one the next `Answer`.
        Desk,
        Run { command: Command },
        /// Stops or kills the agent's processes, and answers with a `Census` once none can run.
        Still { kill: bool, spare: Spare },
        Thaw,
        /// Waits until the runner goes away, or its pulse stops if it has one, and then freezes the agent.
        Guard { spare: Spare, has_pulse: bool },
        /// Freezes the agent whenever the pulses stop for a few seconds, and answers the next with `Stood`. It never
        /// thaws, which could spoil a grading. Each pulse is answered with `Pressure`, until a `Stop`.
        Sentinel { spare: Spare },
        /// Succeeds if the gateway at `address` answers for `path`.
        Reach { address: String, path: String },
        /// Replaces the fence of the warden's network namespace. With `proxy_port`, what is sent to that port of the first
        /// rule's address goes to that rule's port. With `dns_questions`, the engine's resolver is asked only those.
        Fence { rules: Vec<FenceRule>, open: bool, proxy_port: Option<u64>, dns_questions: Option<Vec<Blob>> },
        /// Answers `Measured`, with the fullest disk of `folders`.
        Measure { folders: Vec<String> },
        /// Answers `Listening`, and then carries connections until the runner goes away or its pulse stops.
        Relay { address: String },
        /// Waits until no other warden is left, and kills those that take too long, unless they are lasting.
        Outlast,
        /// Answers `Bare` if `path` is a real directory with nothing in it but `except`.
        CheckBare { path: String, except: String },
        /// Answers `Missing` if nothing is at `path`.
        CheckExists { path: String },
        /// Writes what belongs to root, as the engine would unpack it.
        Put { quick_copy: Vec<Item> },
        /// Answers `Packed` with a folder and all below it, named from the folder's parent.
        Pack { folder: String },
        /// Answers `Surveyed`, and then serves the controls that are about files until the runner goes away.
        Browse,
        /// Answers `Watching`, and after a `Stop` it freezes the agent again and answers `Watched`.
        Watch { plan: WatchPlan, spare: Spare },
        /// Lets what the agent has left, other than its helpers, run until it seems ready.
        WarmUp { helpers: Vec<String> },
        /// Replaces each `from` in a file by `to`, which is as long.
        Substitute { path: String, from: Blob, to: Blob },
    }
}

wire! {
    #[derive(Default)]
    struct Command {
        argv: Vec<String>,
        env: Vec<(String, String)>,
        cwd: String,
        limit_ms: Option<u64>,
        /// How long the command has to end after an interrupt. With 0 it is killed at once.
        grace_ms: u64,
        /// A file for both output streams, which are relayed otherwise. An agent's is relayed too, as stdout.
        log: Option<String>,
        /// Relays stderr as part of stdout, in the order of writing.
        merge_output: bool,
        owner: Owner,
        leave: Leave,
        /// What to leave running when the agent is frozen because the runner has gone.
        spare: Spare,
        /// Asks for `Traced` answers before its end, about the tests' files and these.
        traced_files: Option<Vec<String>>,
        /// A file that keeps the command's report. If it has one already, that is the answer and nothing runs.
        receipt: Option<String>,
        /// The soft and the hard limit on open files.
        open_files: Option<(u64, u64)>,
        /// Asks for a `Memory` answer before its end.
        gauges_memory: bool,
        /// Leaves it about a quarter of each CPU.
        keeps_cpu_busy: bool,
    }
}

impl Command {
    /// What must run only once is not cut short either, unless it is the agent's.
    pub fn is_lasting(&self) -> bool {
        self.receipt.is_some() && self.owner != Owner::Agent
    }
}

wire! {
    /// Whose a command is. Its processes carry that mark for life.
    #[derive(Copy, Default)]
    enum Owner {
        #[default]
        Task,
        Verifier,
        Agent,
    }
}

wire! {
    /// What may outlive a command.
    #[derive(Copy, Default)]
    enum Leave {
        #[default]
        Everything,
        /// Everything, frozen.
        Frozen,
        /// Only what has left the command's session.
        Detached,
        Nothing,
    }
}

wire! {
    #[derive(Default)]
    struct Spare {
        /// Processes whose command line contains one of these, and their descendants.
        commands: Vec<String>,
    }
}

wire! {
    /// Applies to IPv4 packets for the addresses from `first` to `last`, and with a port to TCP alone.
    struct FenceRule {
        first: u64,
        last: u64,
        port: Option<u64>,
        accept: bool,
    }
}

wire! {
    enum Control {
        Stdin { bytes: Blob },
        CloseStdin,
        Stop,
        /// Moves the command's deadline to so long from now.
        SetLimit { ms: u64 },
        /// Answers with the `Nodes` in these folders, without their details, and then `Finished`.
        List { folders: Vec<Blob> },
        /// Answers with the `Nodes` of those paths that exist, with their details, and then `Finished`.
        Describe { paths: Vec<Blob> },
        /// Answers for each file with its content as `Stdout` and then `Finished`, or with `Missing`.
        Read { paths: Vec<Blob> },
        /// Answers `Finished`. It follows no link, and leaves mounts alone.
        Delete { paths: Vec<Blob> },
        /// Makes the path of this kind. A regular file is emptied, and gets the `Stdin` that follows.
        Make { node: Node },
        /// Leaves a hole in the file that is being made.
        Hole { bytes: u64 },
        /// Gives each path its owner, mode, attributes and time, and answers `Finished`.
        SetAttributes { nodes: Vec<Node> },
        /// The last message of a request to a resident warden.
        Release,
        /// A relay answers `Finished`.
        Pulse,
        Relayed { connection: u64, packet: Packet },
        Answer { text: String, is_refusal: bool },
        /// Answers with those that are `Found` in the files of text below the folders.
        Find { passages: Vec<Blob>, folders: Vec<Blob> },
        /// Answers with the `Nodes` of the files that hold most of the passages, are one of the copies, or hold
        /// objects of git, and then `Finished`.
        Locate { passages: Vec<Blob>, copies: Vec<Blob> },
    }
}

wire! {
    /// What `sforge-submit` was called for.
    #[derive(Copy)]
    enum Wish {
        Submit,
        SubmitInDetail,
        List,
    }
}

wire! {
    enum Reply {
        Stdout { bytes: Blob },
        Stderr { bytes: Blob },
        Ended { report: ExitReport },
        Stilled { census: Census },
        Missing,
        Failed { message: String },
        Done,
        Started,
        Bare { path: String },
        Alive,
        Ready,
        Packed { quick_copy: Vec<Item> },
        Surveyed { survey: Survey },
        Nodes { nodes: Vec<Node> },
        /// Stands for a hole in a file that is read.
        Hole { bytes: u64 },
        Finished,
        /// The agent has been frozen for so long.
        Stood { ms: u64 },
        /// For how long something on the machine has waited for a CPU. An agent's command says it before its end.
        Pressure { stalled_us: u64, measured_us: u64 },
        Watching,
        Watched { seen: Seen },
        Traced { calls: Vec<Call> },
        Measured { measures: Measures },
        Listening { port: u64 },
        Connected { connection: u64, peer: String },
        Asked { wish: Wish },
        Relayed { connection: u64, packet: Packet },
        Found { passages: Vec<Blob> },
        /// The most that the container held which the kernel could not have dropped.
        Memory { peak_bytes: u64, limit_bytes: Option<u64> },
    }
}

wire! {
    /// A plain file of a quick copy, or a folder if it has no content.
    struct Item {
        path: Blob,
        mode: u64,
        /// In seconds since 1970.
        mtime: u64,
        content: Option<Blob>,
    }
}

wire! {
    /// A piece of one direction of a relayed connection.
    enum Packet {
        Data { bytes: Blob },
        /// A `Data` of the other direction has been passed on.
        Taken,
        /// No more `Data` will come.
        Shut,
    }
}

wire! {
    /// What holds in a container, as seen from inside it. A limit that does not show is absent.
    #[derive(Default)]
    struct Measures {
        /// In billionths of a CPU.
        nano_cpus: Option<u64>,
        memory_bytes: Option<u64>,
        /// The soft and the hard limit of the container's first process.
        open_files: Option<(u64, u64)>,
        free_disk_bytes: Option<u64>,
    }
}

wire! {
    #[derive(Default)]
    struct Survey {
        /// Whether a change to any file shows in the `ctime` of every folder above it, as on the kernel's overlay.
        changes_reach_the_root: bool,
        /// The command lines of the processes that do more than keep the container running, and whose they are.
        processes: Vec<(Owner, String)>,
        /// Files that a process can change through its memory, which does not always change their `ctime`.
        mapped_files: Vec<Blob>,
        /// The writable mounts that are the container's alone and no volume: those in memory, and the engine's files.
        private_mounts: Vec<Blob>,
    }
}

wire! {
    /// What `lstat` says of a path. Times are nanoseconds since 1970.
    #[derive(Default)]
    struct Node {
        path: Blob,
        /// With the bits of the file's type.
        mode: u64,
        uid: u64,
        gid: u64,
        size: u64,
        mtime: u64,
        ctime: u64,
        /// The device and the inode, of a file that has several names.
        shared_inode: Option<(u64, u64)>,
        is_mount: bool,
        /// A detail.
        link_target: Blob,
        /// A detail.
        xattrs: Vec<(Blob, Blob)>,
    }
}

wire! {
    struct ExitReport {
        exit: Exit,
        /// The container's processes that the kernel killed for lack of memory while the command ran.
        oom_kills: u64,
        peak_memory_bytes: Option<u64>,
        cpu_ms: Option<u64>,
    }
}

wire! {
    enum Exit {
        Status { code: u64 },
        Signal { number: u64 },
        TimedOut,
        Stopped,
        NotStarted { reason: String },
        /// Never sent: the runner concludes it when a warden was killed or stopped in a container that runs on.
        WardenLost,
    }
}

wire! {
    #[derive(Default)]
    struct Census {
        /// Each frozen process, with a count that rises whenever it runs.
        frozen: Vec<(u64, u64)>,
        killed: u64,
        spared: Vec<String>,
        /// The command lines of frozen or killed processes that had a listening socket.
        listeners: Vec<String>,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_the_wire_and_cut_ones_are_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut text = || (0..random.usize(..9)).map(|_| random.char(..)).collect::<String>();
            let command = Command {
                argv: vec![text(), text()],
                env: vec![(text(), text())],
                log: Some(text()),
                owner: Owner::Agent,
                ..Command::default()
            };
            let ops = vec![Op::Write { path: text(), content: Blob(text().into()) }, Op::Thaw, Op::Run { command }];
            let message = ops.message();
            assert_eq!(Vec::<Op>::take(&mut &message[4..]), Some(ops));
            assert_eq!(Vec::<Op>::take(&mut &message[4..random.usize(4..message.len())]), None);
        }
    }
}
