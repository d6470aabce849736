//! A warden in a container of its own, which removes itself when its work is done or the runner goes away.

use std::pin::Pin;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::Warden;
use crate::engine::{Engine, Exec, ExecOutput, READER, ToolContainer, shared_as};
use crate::error::{Context, Error, Result};
use crate::warden::{self, Measures, Op, RELAY_PACKET_BYTES, Reply, SILENCE_SEC, Wire};

const SILENCE: Duration = Duration::from_secs(SILENCE_SEC);
const MAX_REPLY_BYTES: usize = 2 * RELAY_PACKET_BYTES;
const MEASURED_VOLUME: &str = "/volume";

pub struct Helper {
    pub container: String,
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    pub replies: Replies,
}

pub struct Replies(BoxStream<'static, Result<Reply>>);

impl Warden {
    /// Starts `tool` in the warden's image, and gives it `op`.
    pub async fn start_helper(&self, engine: &Engine, op: Op, tool: ToolContainer) -> Result<Helper> {
        let tool = ToolContainer { image: self.image_id.clone(), command: vec![warden::PROGRAM.into()], ..tool };
        let Exec { id, mut stdin, output } = engine.run_attached(tool).await?;
        // A helper that does not read shows in its replies.
        let _ = stdin.write_all(&vec![op].message()).await.and(stdin.flush().await);
        let stdout = output.try_filter_map(async |piece| match piece {
            ExecOutput::Stdout(bytes) => Ok(Some(bytes)),
            ExecOutput::Stderr(_) => Ok(None),
        });
        let stdout = StreamReader::new(stdout.map_err(|error| std::io::Error::other(error.to_string())).boxed());
        Ok(Helper { container: id, stdin, replies: Replies(futures::stream::try_unfold(stdout, read_reply).boxed()) })
    }

    /// Has a helper that belongs to no job do `op`, and returns its answer.
    pub async fn ask(&self, engine: &Engine, op: Op, tool: ToolContainer) -> Result<Reply> {
        let labels = shared_as(READER);
        let mut helper = self.start_helper(engine, op, ToolContainer { labels, ..tool }).await?;
        let answer = helper.replies.next().await;
        engine.remove_container(&helper.container).await.and(answer)
    }

    /// What holds in a container like `tool`. Its disk is the fuller of those of containers and of volumes.
    pub async fn measure(&self, engine: &Engine, tool: ToolContainer) -> Result<Measures> {
        let op = Op::Measure { folders: vec!["/".to_owned(), MEASURED_VOLUME.to_owned()] };
        let volumes = vec![(self.volume.clone(), MEASURED_VOLUME.to_owned())];
        match self.ask(engine, op, ToolContainer { volumes, ..tool }).await? {
            Reply::Measured { measures } => Ok(measures),
            _ => Err(Error::failed("the warden gave no measures")),
        }
    }
}

impl Replies {
    /// The helper's own failure is of the kind `Rejected`. Cancel safe.
    pub async fn next(&mut self) -> Result<Reply> {
        loop {
            match self.0.try_next().await.context(|| "the engine's stream to a helper broke off")? {
                Some(Reply::Alive) => {}
                Some(Reply::Failed { message }) => return Err(Error::rejected(message)),
                Some(reply) => return Ok(reply),
                None => return Err(Error::failed("a helper has ended")),
            }
        }
    }
}

async fn read_reply<R: AsyncRead + Unpin>(mut stdout: R) -> Result<Option<(Reply, R)>> {
    let length = timeout(SILENCE, stdout.read_u32_le()).await?? as usize;
    let mut body = vec![0; length.min(MAX_REPLY_BYTES)];
    timeout(SILENCE, stdout.read_exact(&mut body)).await??;
    Ok(Reply::take(&mut body.as_slice()).map(|reply| (reply, stdout)))
}
