//! A program started in a running container, with its standard streams attached.

use std::pin::Pin;

use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, ResizeExecOptions, StartExecOptions, StartExecResults};
use bollard::query_parameters::AttachContainerOptions;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::{Engine, ToolContainer, call, classify, repeat};
use crate::error::{Error, Result};
use crate::syntax::Vars;

/// The most that the engine sends in one piece. Each trial holds several streams open.
const BUFFER_BYTES: usize = 32 << 10;

pub struct UsersCommand<'a> {
    pub argv: &'a [String],
    pub user: Option<&'a str>,
    pub workdir: &'a str,
    pub variables: &'a Vars,
    pub has_terminal: bool,
}

pub enum ExecOutput {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// Dropping this closes the program's stdin, and does not end the program.
pub struct Exec {
    pub id: String,
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, Result<ExecOutput>>,
}

impl Engine {
    /// Starts `argv` in `/`, as `user` or else as the container's user. It may be started twice, so it must do
    /// nothing until its stdin tells it to.
    pub async fn exec(&self, container: &str, argv: &[&str], user: Option<&str>) -> Result<Exec> {
        repeat(|| self.exec_once(container, argv, user)).await
    }

    /// Starts a command once, with the user's own streams in mind.
    pub async fn exec_for_user(&self, container: &str, command: &UsersCommand<'_>) -> Result<Exec> {
        let variables = Vec::from_iter(command.variables.iter().map(|(name, value)| format!("{name}={value}")));
        let options = CreateExecOptions {
            env: Some(variables.iter().map(String::as_str).collect()),
            cmd: Some(command.argv.iter().map(String::as_str).collect()),
            user: command.user,
            working_dir: Some(command.workdir),
            tty: Some(command.has_terminal),
            ..Default::default()
        };
        self.attach(container, options).await
    }

    /// Starts a container with the streams of its first process attached. The `id` is the container's.
    pub async fn run_attached(&self, tool: ToolContainer) -> Result<Exec> {
        let id = self.create_tool_container(&ToolContainer { is_attached: true, ..tool }).await?;
        let options =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let started = async {
            let streams = self.docker.attach_container(&id, Some(options)).await.map_err(classify)?;
            self.start_container(&id).await.map(|()| streams)
        };
        match started.await {
            Ok(streams) => Ok(Exec { id, stdin: streams.input, output: streams.output.map(piece_of_output).boxed() }),
            Err(error) => self.remove_container(&id).await.and(Err(error)),
        }
    }

    pub async fn resize_terminal(&self, exec: &str, rows: u16, columns: u16) -> Result<()> {
        self.docker.resize_exec(exec, ResizeExecOptions { height: rows, width: columns }).await.map_err(classify)
    }

    /// `None` while the program runs.
    pub async fn exec_status(&self, id: &str) -> Result<Option<i64>> {
        let exec = call(|| self.docker.inspect_exec(id)).await?;
        Ok(exec.exit_code.filter(|_| exec.running != Some(true)))
    }

    async fn exec_once(&self, container: &str, argv: &[&str], user: Option<&str>) -> Result<Exec> {
        let options =
            CreateExecOptions { cmd: Some(argv.to_vec()), user, working_dir: Some("/"), ..Default::default() };
        self.attach(container, options).await
    }

    async fn attach(&self, container: &str, options: CreateExecOptions<&str>) -> Result<Exec> {
        let start =
            StartExecOptions { tty: options.tty == Some(true), output_capacity: Some(BUFFER_BYTES), detach: false };
        let options = CreateExecOptions {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..options
        };
        let exec = self.docker.create_exec(container, options).await.map_err(classify)?;
        let StartExecResults::Attached { output, input } =
            self.docker.start_exec(&exec.id, Some(start)).await.map_err(classify)?
        else {
            return Err(Error::failed("the engine did not attach to the command"));
        };
        Ok(Exec { id: exec.id, stdin: input, output: output.map(piece_of_output).boxed() })
    }
}

fn piece_of_output(chunk: Result<LogOutput, bollard::errors::Error>) -> Result<ExecOutput> {
    match chunk.map_err(classify)? {
        LogOutput::StdOut { message } | LogOutput::Console { message } => Ok(ExecOutput::Stdout(message)),
        other => Ok(ExecOutput::Stderr(other.into_bytes())),
    }
}
