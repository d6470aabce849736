//! Carries `/etc/hosts` over to another container, which has another name and address.

use std::net::IpAddr;

use super::browser::{Browser, Piece};
use super::content::Part;
use super::manifest::{Bytes, ServiceFiles};
use super::put_back::Saved;
use crate::error::{Error, Result};

const HOSTS: &str = "/etc/hosts";
const HOSTNAME: &str = "/etc/hostname";
const MAX_BYTES: u64 = 16 << 20;

pub struct Hosts {
    pub text: String,
    pub hostname: String,
}

/// `None` unless the container has one of its own that it can write to.
pub async fn read(container: &mut Browser) -> Result<Option<Hosts>> {
    if !container.has_private_mount(HOSTS) {
        return Ok(None);
    }
    container.ask_to_read([HOSTS, HOSTNAME].map(|path| Bytes(path.into()).blob()).into()).await;
    let text = receive_text(container).await?;
    let hostname = receive_text(container).await?.trim().to_owned();
    Ok(Some(Hosts { text, hostname }))
}

async fn receive_text(container: &mut Browser) -> Result<String> {
    let mut text = Vec::new();
    while let Piece::Part(part) = container.next_piece().await? {
        if let Part::Data(bytes) = part {
            text.extend(bytes);
        }
        if text.len() as u64 > MAX_BYTES {
            return Err(Error::rejected(format!("{HOSTS} or {HOSTNAME} has more than {} MiB", MAX_BYTES >> 20)));
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// The engine writes the file anew at each start, so this comes after the last.
pub async fn put_back(container: &mut Browser, files: &ServiceFiles, saved: Saved<'_>) -> Result<()> {
    let Some(file) = files.hosts.as_ref().filter(|file| file.content.size <= MAX_BYTES) else { return Ok(()) };
    let Some(now) = read(container).await? else { return Ok(()) };
    let bytes = file.content.read(saved.store, saved.masks)?;
    let then = Hosts { text: String::from_utf8_lossy(&bytes).into_owned(), hostname: file.hostname.clone() };
    let text = then.carried_over(&now);
    if text == now.text {
        return Ok(());
    }
    let nodes = container.describe(&[&Bytes(HOSTS.into())]).await?;
    for node in &nodes {
        container.make(node.clone()).await;
        for piece in text.as_bytes().chunks(super::store::MAX_CHUNK_BYTES) {
            container.append(Part::Data(piece.to_vec())).await;
        }
    }
    container.set_attributes(&nodes).await
}

impl Hosts {
    /// Its text, with the name and the addresses of the container that has `new`.
    fn carried_over(&self, new: &Self) -> String {
        let mut own_lines = Vec::from_iter(new.text.split_inclusive('\n').filter(|line| new.has_own_address(line)));
        let mut text = String::new();
        for line in self.text.split_inclusive('\n') {
            if self.has_own_address(line) {
                text.extend(own_lines.drain(..));
                continue;
            }
            for word in line.split_inclusive(char::is_whitespace) {
                match word.strip_prefix(&self.hostname).filter(|rest| rest.trim().is_empty()) {
                    Some(space) if !self.hostname.is_empty() => text.extend([&new.hostname, space]),
                    _ => text.push_str(word),
                }
            }
        }
        text
    }

    /// Whether the line gives the container's address on one of its networks.
    fn has_own_address(&self, line: &str) -> bool {
        let mut words = line.split_whitespace();
        let address = words.next().and_then(|address| address.parse::<IpAddr>().ok());
        address.is_some_and(|address| !address.is_loopback()) && words.any(|name| name == self.hostname)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the engine writes it for a container on so many networks.
    fn of_engine(hostname: &str, host: u8, networks: u8) -> Hosts {
        let own = String::from_iter((0..networks).map(|network| format!("10.0.{network}.{host}\t{hostname}\n")));
        Hosts { text: format!("127.0.0.1\tlocalhost\n10.9.9.9\textra\n{own}"), hostname: hostname.to_owned() }
    }

    #[test]
    fn an_edit_reads_as_if_it_had_been_made_in_the_new_container() {
        let edits: [fn(&Hosts) -> String; 6] = [
            |it| it.text.clone(),
            |it| format!("{}10.1.1.1 db db.test", it.text),
            |it| format!("# first\r\n{}", it.text.replace("10.9.9.9", "10.8.8.8")),
            |it| format!("{}127.0.1.1 {} old-alias\n", it.text, it.hostname),
            |it| it.text.replace("127.0.0.1\tlocalhost\n", ""),
            |_| String::new(),
        ];
        for (number, edit) in edits.iter().enumerate() {
            for networks in 0..3 {
                let old = of_engine("old", 2, networks);
                let new = of_engine("new", 7, networks);
                let edited = Hosts { text: edit(&old), ..old };
                assert_eq!(edited.carried_over(&new), edit(&new), "edit {number}, {networks} networks");
            }
        }
    }
}
