//! The system calls that a trace holds, and the seccomp filter that holds them.

use crate::sys::{HeldCall, Instruction};

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// The argument after the path has the flags.
    Open,
    Write,
    Run,
    Exit,
    /// It opens a way round the filter.
    Unseen,
}

pub struct Syscall {
    on_x86: u32,
    on_arm: Option<u32>,
    pub effect: Effect,
    /// Which of its arguments these are.
    pub folder: Option<usize>,
    pub path: usize,
}

const fn call(on_x86: u32, on_arm: Option<u32>, effect: Effect, folder: Option<usize>, path: usize) -> Syscall {
    Syscall { on_x86, on_arm, effect, folder, path }
}

const CHDIR: u32 = 80;
const SYSCALLS: [Syscall; 17] = [
    call(2, None, Effect::Open, None, 0),            // open
    call(257, Some(56), Effect::Open, Some(0), 1),   // openat
    call(CHDIR, Some(49), Effect::Open, None, 0),    // chdir, for the tripwire
    call(85, None, Effect::Write, None, 0),          // creat
    call(76, Some(45), Effect::Write, None, 0),      // truncate
    call(82, None, Effect::Write, None, 1),          // rename
    call(264, Some(38), Effect::Write, Some(2), 3),  // renameat
    call(316, Some(276), Effect::Write, Some(2), 3), // renameat2
    call(86, None, Effect::Write, None, 1),          // link
    call(265, Some(37), Effect::Write, Some(2), 3),  // linkat
    call(88, None, Effect::Write, None, 1),          // symlink
    call(266, Some(36), Effect::Write, Some(1), 2),  // symlinkat
    call(59, Some(221), Effect::Run, None, 0),       // execve
    call(322, Some(281), Effect::Run, Some(0), 1),   // execveat
    call(231, Some(94), Effect::Exit, None, 0),      // exit_group
    call(437, Some(437), Effect::Unseen, None, 0),   // openat2
    call(425, Some(425), Effect::Unseen, None, 0),   // io_uring_setup
];

impl Syscall {
    fn number(&self) -> Option<u32> {
        if cfg!(target_arch = "x86_64") { Some(self.on_x86) } else { self.on_arm }
    }

    pub fn writes(&self, held: &HeldCall) -> bool {
        const FOR_WRITING: u64 = 0o3;
        let has_flags = self.on_x86 != CHDIR;
        self.effect == Effect::Write || (has_flags && held.arguments[self.path + 1] & FOR_WRITING != 0)
    }
}

pub fn find(number: u32) -> Option<&'static Syscall> {
    SYSCALLS.iter().find(|syscall| syscall.number() == Some(number))
}

pub fn filter() -> Vec<Instruction> {
    const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
    // The offsets are those of `struct seccomp_data`.
    const LOAD_NUMBER: Instruction = Instruction(0x20, 0, 0, 0);
    const LOAD_ARCHITECTURE: Instruction = Instruction(0x20, 0, 0, 4);
    const ALLOW: Instruction = Instruction(0x06, 0, 0, 0x7fff_0000);
    const HOLD: Instruction = Instruction(0x06, 0, 0, 0x7fc0_0000);
    let skip_one_if_equal = |value| Instruction(0x15, 1, 0, value);
    let skip_one_unless_equal = |value| Instruction(0x15, 0, 1, value);

    let mut filter = vec![LOAD_ARCHITECTURE, skip_one_if_equal(ARCHITECTURE), ALLOW, LOAD_NUMBER];
    for number in SYSCALLS.iter().filter_map(Syscall::number) {
        filter.extend([skip_one_unless_equal(number), HOLD]);
    }
    filter.push(ALLOW);
    filter
}
