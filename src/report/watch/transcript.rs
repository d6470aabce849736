//! What a trial's agent says and runs, as text that is safe on a terminal.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use super::text::{self, printable};
use crate::agent::trajectory::{self, Step};
use crate::agent::transcript::{self, LogEvent, LogFormat, LogReader, Tool};
use crate::record::{PlannedTrial, TrialDir, Wake, WakeOutcome, read_json};
use crate::report::{Reading, story};
use crate::sandbox::paths::SOLUTION_LOG;

/// Of a command's output, this many lines from each end are shown.
const OUTPUT_LINES: usize = 10;
const OUTPUT_LINE_CHARS: usize = 400;
/// A longer line of the oracle's output is broken.
const PLAIN_LINE_BYTES: u64 = 64 << 10;

/// Each call of [`Transcript::print_new`] goes on where the last one stopped.
pub struct Transcript {
    dir: TrialDir,
    format: LogFormat,
    /// Whether no output is cut.
    is_full: bool,
    /// With their inodes, because a new attempt uses the same paths again.
    opened: HashSet<(PathBuf, u64)>,
    current: Option<Source>,
}

enum Source {
    Wake { folder: PathBuf, events: LogReader, last_started: Option<String>, is_full: bool },
    Plain { reader: BufReader<fs_err::File>, line: Vec<u8> },
}

impl Transcript {
    pub fn new(dir: TrialDir, format: LogFormat, is_full: bool) -> Self {
        Self { dir, format, is_full, opened: HashSet::new(), current: None }
    }

    pub fn is_empty(&self) -> bool {
        self.opened.is_empty()
    }

    /// `last` says that no further call will come.
    pub fn print_new(&mut self, out: &mut impl Write, last: bool) -> io::Result<()> {
        for (step, path) in self.files() {
            let Some(metadata) = path.symlink_metadata().ok().filter(|it| it.is_file()) else { continue };
            if self.opened.insert((path.clone(), std::os::unix::fs::MetadataExt::ino(&metadata))) {
                self.close_current(out)?;
                self.current = Some(Source::open(step.as_deref(), &path, self, out)?);
            }
        }
        if last {
            self.close_current(out)?;
        }
        if let Some(source) = &mut self.current {
            source.print(out)?;
        }
        out.flush()
    }

    fn close_current(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.current.take().map_or(Ok(()), |source| source.close(out))
    }

    /// The files that may hold the agent's output, in the order of writing, each with the name of its step.
    fn files(&self) -> Vec<(Option<String>, PathBuf)> {
        let mut steps = vec![None];
        if self.dir.0.join("steps").exists() {
            let record = self.dir.state().ok().flatten().or_else(|| self.dir.result().ok()??.lhtb_docker);
            steps = record.into_iter().flat_map(|record| record.steps).map(|step| step.name).collect();
        }
        let of_step = |step: Option<String>| {
            let agent = self.dir.step(step.as_deref()).join("agent");
            let mut wakes = Vec::from_iter(agent.join("wakes").read_dir().into_iter().flatten().flatten());
            wakes.sort_by_key(|entry| (entry.file_name().len(), entry.file_name()));
            let files = wakes.into_iter().map(|entry| entry.path().join(transcript::FILE));
            files.chain([agent.join(SOLUTION_LOG)]).map(move |path| (step.clone(), path))
        };
        steps.into_iter().flat_map(of_step).collect()
    }
}

impl Source {
    fn open(step: Option<&str>, path: &Path, transcript: &Transcript, out: &mut impl Write) -> io::Result<Self> {
        let step = step.map(|name| format!("step {}, ", printable(name))).unwrap_or_default();
        if path.ends_with(SOLUTION_LOG) {
            writeln!(out, "== {step}solution")?;
            return Ok(Self::Plain { reader: BufReader::new(fs_err::File::open(path)?), line: Vec::new() });
        }
        let folder = path.with_file_name("");
        let id = printable(&folder.file_name().unwrap_or_default().to_string_lossy());
        let start = receipt(&folder).map(|wake| wake.span.started_at.with_timezone(&chrono::Local));
        writeln!(out, "== {step}wake {id}{}", start.map(|at| at.format(", %F %T").to_string()).unwrap_or_default())?;
        let Transcript { format, is_full, .. } = *transcript;
        if is_full {
            print_text(out, "prompt: ", &trajectory::prompt_of_wake(&folder))?;
        }
        Ok(Self::Wake { folder, events: LogReader::open(path, format)?, last_started: None, is_full })
    }

    fn print(&mut self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Wake { events, last_started, is_full, .. } => {
                events.try_for_each(|it| print_event(it?, last_started, *is_full, out))
            }
            Self::Plain { reader, line } => {
                while reader.by_ref().take(PLAIN_LINE_BYTES - line.len() as u64).read_until(b'\n', line)? > 0 {
                    if line.ends_with(b"\n") || line.len() as u64 == PLAIN_LINE_BYTES {
                        print_text(out, "", &String::from_utf8_lossy(&std::mem::take(line)))?;
                    }
                }
                Ok(())
            }
        }
    }

    fn close(mut self, out: &mut impl Write) -> io::Result<()> {
        self.print(out)?;
        match self {
            Self::Plain { line, .. } => print_text(out, "", &String::from_utf8_lossy(&line)),
            Self::Wake { folder, .. } => {
                let Some(wake) = receipt(&folder).filter(|it| it.outcome != WakeOutcome::Running) else {
                    return Ok(());
                };
                let time = wake.span.seconds().map(|seconds| format!(" after {}", text::duration(seconds)));
                let outcome = text::words(wake.outcome);
                let spend = text::spend(wake.spend());
                writeln!(out, "== {outcome}{}{spend}\n", time.unwrap_or_default())
            }
        }
    }
}

/// For a trial of Harbor's, from its trajectory.
pub fn print_harbors(
    reading: &Reading,
    planned: &PlannedTrial,
    is_full: bool,
    out: &mut impl Write,
) -> io::Result<bool> {
    let trial = reading.trial(planned);
    let chapters = Vec::from_iter(trial.dir.iter().flat_map(|dir| story::of_harbor(dir, &trial)));
    for chapter in &chapters {
        if let Some(name) = &chapter.name {
            writeln!(out, "== step {}", printable(name))?;
        }
        print_text(out, "error: ", chapter.fault.as_deref().unwrap_or_default())?;
        chapter.steps.iter().try_for_each(|step| print_step(step, is_full, out))?;
        print_text(out, "", &chapter.solution_output)?;
    }
    out.flush()?;
    Ok(chapters.iter().any(|chapter| !chapter.steps.is_empty() || !chapter.solution_output.is_empty()))
}

fn print_step(step: &Step, is_full: bool, out: &mut impl Write) -> io::Result<()> {
    print_text(out, "thinks: ", &step.reasoning_content)?;
    if step.source == trajectory::Source::Agent {
        print_text(out, "agent: ", &step.message)?;
    } else if is_full {
        print_text(out, "prompt: ", &step.message)?;
    }
    for call in &step.tool_calls {
        let is_command = call.command().is_some();
        print_input(
            out,
            &Tool { kind: printable(&call.function_name), is_command, input: call.input(), ..Tool::default() },
        )?;
    }
    let mut outputs = step.results().iter().map(|result| Tool { output: result.content.clone(), ..Tool::default() });
    outputs.try_for_each(|tool| print_output(out, &tool, is_full))
}

fn receipt(folder: &Path) -> Option<Wake> {
    read_json(&folder.join("receipt.json")).ok().flatten()
}

/// `last_started` is the call whose input was the last thing printed.
fn print_event(
    event: LogEvent,
    last_started: &mut Option<String>,
    is_full: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    if event == LogEvent::Other {
        return Ok(());
    }
    let started = last_started.take();
    match event {
        LogEvent::Message(message) => print_text(out, "agent: ", &message),
        LogEvent::Reasoning(thought) => print_text(out, "thinks: ", &thought),
        LogEvent::Warning(message) => print_text(out, "warning: ", &message),
        LogEvent::Error(message) => print_text(out, "error: ", &message),
        LogEvent::TurnFailed(message) => print_text(out, "failed: ", &message),
        LogEvent::Unreadable { bytes } => writeln!(out, "[an unreadable line of {bytes} bytes]"),
        LogEvent::ToolStarted(tool) => {
            *last_started = Some(tool.id.clone());
            print_input(out, &tool)
        }
        LogEvent::ToolEnded(tool) => {
            if started.as_ref() != Some(&tool.id) {
                print_input(out, &tool)?;
            }
            print_output(out, &tool, is_full)
        }
        LogEvent::ThreadStarted(_) | LogEvent::Other => Ok(()),
    }
}

fn print_input(out: &mut impl Write, tool: &Tool) -> io::Result<()> {
    if !tool.is_command {
        return print_text(out, &format!("{}: ", tool.kind.replace('_', " ")), &tool.input);
    }
    // Codex wraps each command in a shell call, whose quoting hides what the agent wrote.
    match shlex::split(&tool.input).as_deref() {
        Some([shell, flag, script]) if shell.ends_with("sh") && (flag == "-lc" || flag == "-c") => {
            print_text(out, "$ ", script)
        }
        _ => print_text(out, "$ ", &tool.input),
    }
}

fn print_output(out: &mut impl Write, tool: &Tool, is_full: bool) -> io::Result<()> {
    let left_out = OUTPUT_LINES..tool.output.lines().count().saturating_sub(OUTPUT_LINES);
    for (index, line) in tool.output.lines().enumerate() {
        if is_full {
            writeln!(out, "  | {}", with_indent(line))?;
        } else if !left_out.contains(&index) {
            let end = line.char_indices().nth(OUTPUT_LINE_CHARS).map_or(line.len(), |(end, _)| end);
            writeln!(out, "  | {}{}", with_indent(&line[..end]), if end < line.len() { "…" } else { "" })?;
        } else if index == left_out.start {
            writeln!(out, "  [{} lines left out]", left_out.len())?;
        }
    }
    tool.exit_code.filter(|code| *code != 0).map_or(Ok(()), |code| writeln!(out, "  [exit status {code}]"))
}

/// Later lines are indented as far as the first, so that none can pass for another speaker's.
fn print_text(out: &mut impl Write, label: &str, text: &str) -> io::Result<()> {
    let indent = " ".repeat(label.len());
    let labels = std::iter::once(label).chain(std::iter::repeat(indent.as_str()));
    text.lines().zip(labels).try_for_each(|(line, label)| writeln!(out, "{label}{}", with_indent(line)))
}

fn with_indent(line: &str) -> String {
    printable(&line.replace('\t', "    "))
}
