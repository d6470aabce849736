//! A program started in a running container, with its standard streams attached.

use std::pin::Pin;

use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, StartExecResults};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::{Engine, call, classify, repeat};
use crate::error::{Error, Result};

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

    /// `None` while the program runs.
    pub async fn exec_status(&self, id: &str) -> Result<Option<i64>> {
        let exec = call(|| self.docker.inspect_exec(id)).await?;
        Ok(exec.exit_code.filter(|_| exec.running != Some(true)))
    }

    async fn exec_once(&self, container: &str, argv: &[&str], user: Option<&str>) -> Result<Exec> {
        let options = CreateExecOptions {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(argv.to_vec()),
            user,
            working_dir: Some("/"),
            ..Default::default()
        };
        let exec = self.docker.create_exec(container, options).await.map_err(classify)?;
        let StartExecResults::Attached { output, input } =
            self.docker.start_exec(&exec.id, None).await.map_err(classify)?
        else {
            return Err(Error::failed("the engine did not attach to the command"));
        };
        let output = output.map(|chunk| match chunk.map_err(classify)? {
            LogOutput::StdOut { message } => Ok(ExecOutput::Stdout(message)),
            other => Ok(ExecOutput::Stderr(other.into_bytes())),
        });
        Ok(Exec { id: exec.id, stdin: input, output: output.boxed() })
    }
}
