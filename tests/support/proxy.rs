//! A socket of a test's own between the program and the engine, which spoils the calls that the test picks.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::engine::socket;

#[derive(Clone, Copy, Debug)]
pub enum Spoil {
    /// Answers with this status and message. The engine sees nothing.
    Refuse(u16, &'static str),
    /// Hangs up. The engine sees nothing.
    Drop,
    /// The engine does as it is asked, and the connection ends after so many bytes of its answer's body.
    Cut(u64),
    /// The engine does as it is asked, and no answer arrives.
    LoseAnswer,
}

pub const BUSY: Spoil = Spoil::Refuse(500, "context deadline exceeded");
pub const EVERY_WAY: [Spoil; 5] = [BUSY, Spoil::Drop, Spoil::LoseAnswer, Spoil::Cut(0), Spoil::Cut(700)];

/// Sees each call as a line such as `POST /v1.41/containers/create`.
type Rule = Box<dyn FnMut(&str) -> Option<Spoil> + Send>;

pub struct Proxy {
    folder: tempfile::TempDir,
    state: Arc<State>,
}

struct State {
    engine: String,
    rule: Mutex<Rule>,
    spoiled: AtomicUsize,
    is_cut: AtomicBool,
    is_silent: AtomicBool,
    streams: Mutex<Vec<UnixStream>>,
    answered: Mutex<Vec<(String, Duration)>>,
}

impl Proxy {
    pub fn start() -> Self {
        Self::spoiling(|_| None)
    }

    /// Spoils one call in `count`, each time in one of `EVERY_WAY`.
    pub fn spoiling_one_in(count: u32, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::spoiling(move |_| if random.u32(..count) == 0 { random.choice(EVERY_WAY) } else { None })
    }

    pub fn spoiling(rule: impl FnMut(&str) -> Option<Spoil> + Send + 'static) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("engine.sock")).unwrap();
        let state = Arc::new(State {
            engine: socket(),
            rule: Mutex::new(Box::new(rule)),
            spoiled: AtomicUsize::new(0),
            is_cut: AtomicBool::new(false),
            is_silent: AtomicBool::new(false),
            streams: Mutex::default(),
            answered: Mutex::default(),
        });
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.is_cut.load(SeqCst)) {
                let state = shared.clone();
                std::thread::spawn(move || {
                    let _ = state.serve(&client);
                    let _ = client.shutdown(Shutdown::Both);
                });
            }
        });
        Self { folder, state }
    }

    /// For `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}", self.folder.path().join("engine.sock").display())
    }

    pub fn spoiled(&self) -> usize {
        self.state.spoiled.load(SeqCst)
    }

    /// The calls since this was last asked, each with the time to the first byte of its answer's body.
    pub fn take_calls(&self) -> Vec<(String, Duration)> {
        std::mem::take(&mut self.state.answered.lock().unwrap())
    }

    /// From now on there is no engine.
    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
        self.cut_streams();
    }

    /// Ends the streams of the commands that are running.
    pub fn cut_streams(&self) {
        self.state.streams.lock().unwrap().drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }

    /// From now on no call is answered.
    pub fn silence(&self) {
        self.state.is_silent.store(true, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        // Wakes the listener's thread, which then ends.
        let _ = UnixStream::connect(self.folder.path().join("engine.sock"));
    }
}

impl State {
    /// Serves one call for each connection, so that no body has to be parsed.
    fn serve(&self, mut client: &UnixStream) -> io::Result<()> {
        let mut from_client = BufReader::new(client.try_clone()?);
        let head = read_head(&mut from_client)?;
        if self.is_silent.load(SeqCst) {
            return io::copy(&mut from_client, &mut io::sink()).map(drop);
        }
        let call = head.split(" HTTP/").next().unwrap_or_default();
        let spoil = (self.rule.lock().unwrap())(call);
        self.spoiled.fetch_add(spoil.iter().count(), SeqCst);
        let answer_limit = match spoil {
            Some(Spoil::Refuse(status, message)) => return refuse(from_client, status, message),
            Some(Spoil::Drop) => return Ok(()),
            Some(Spoil::Cut(bytes)) => bytes,
            Some(Spoil::LoseAnswer) | None => u64::MAX,
        };
        let is_stream = head.to_lowercase().contains("\r\nupgrade:");
        if is_stream {
            self.streams.lock().unwrap().push(client.try_clone()?);
        }
        let asked_at = Instant::now();
        let engine = UnixStream::connect(&self.engine)?;
        let mut to_engine = engine.try_clone()?;
        write!(to_engine, "{head}{}\r\n", if is_stream { "" } else { "Connection: close\r\n" })?;
        std::thread::spawn(move || {
            let _ = pass_on(from_client, &mut to_engine);
            let _ = to_engine.shutdown(Shutdown::Write);
        });
        let mut from_engine = BufReader::new(&engine);
        let answered = read_head(&mut from_engine).and_then(|head| {
            if matches!(spoil, Some(Spoil::LoseAnswer)) {
                return Ok(());
            }
            write!(client, "{head}\r\n")?;
            let mut body = from_engine.take(answer_limit);
            body.fill_buf()?;
            self.answered.lock().unwrap().push((call.to_owned(), asked_at.elapsed()));
            pass_on(body, &mut client)
        });
        let _ = engine.shutdown(Shutdown::Both);
        answered
    }
}

/// Without the empty line that ends it.
fn read_head(source: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if source.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    head.truncate(head.len() - 2);
    Ok(head)
}

fn pass_on(mut source: impl Read, target: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = source.read(&mut buffer)? {
        target.write_all(&buffer[..length])?;
    }
    Ok(())
}

fn refuse(mut client: BufReader<UnixStream>, status: u16, message: &str) -> io::Result<()> {
    // A client that is still sending its body would see a broken pipe in place of the answer.
    client.get_ref().set_read_timeout(Some(Duration::from_millis(100)))?;
    let _ = pass_on(&mut client, &mut io::sink());
    let body = serde_json::json!({"message": message}).to_string();
    write!(
        client.get_mut(),
        "HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}
