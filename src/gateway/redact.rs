//! Takes the real key out of what the provider sends back, however it is cut into chunks.

const MASK: &[u8] = b"[key]";
/// A shorter key is a placeholder such as `none`, and masking that word would corrupt the model's answers.
const MIN_KEY_BYTES_IN_ANSWERS: usize = 16;

pub struct Redactor {
    key: Vec<u8>,
    /// The end of the last chunk, if it could be the start of the key.
    held: Vec<u8>,
}

impl Redactor {
    pub fn for_answer(key: &str) -> Self {
        Self::new(if key.len() < MIN_KEY_BYTES_IN_ANSWERS { "" } else { key })
    }

    fn new(key: &str) -> Self {
        Self { key: key.into(), held: Vec::new() }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let Some(&first) = self.key.first() else { return chunk.to_vec() };
        let text = [&self.held, chunk].concat();
        let (mut rest, mut clean) = (text.as_slice(), Vec::with_capacity(text.len()));
        loop {
            let (before, candidate) = rest.split_at(rest.iter().position(|&byte| byte == first).unwrap_or(rest.len()));
            clean.extend_from_slice(before);
            if let Some(after) = candidate.strip_prefix(self.key.as_slice()) {
                clean.extend_from_slice(MASK);
                rest = after;
            } else if self.key.starts_with(candidate) {
                self.held = candidate.to_vec();
                return clean;
            } else {
                clean.push(first);
                rest = &candidate[1..];
            }
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

pub fn redact(key: &str, text: &[u8]) -> Vec<u8> {
    let mut redactor = Redactor::new(key);
    [redactor.push(text), redactor.finish()].concat()
}

pub fn echoes(key: &str, text: &[u8]) -> bool {
    key.len() >= MIN_KEY_BYTES_IN_ANSWERS && redact(key, text) != text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_gives_the_same_text_as_a_plain_replacement() {
        let key = "sk-sk-0123456789abcdef";
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let text: String = (0..12).map(|_| rng.choice([key, &key[..9], "sk-", "s", "\n\n"]).unwrap()).collect();
            let mut redactor = Redactor::for_answer(key);
            let mut clean: Vec<u8> = text.as_bytes().chunks(rng.usize(1..30)).flat_map(|c| redactor.push(c)).collect();
            clean.extend(redactor.finish());
            assert_eq!(String::from_utf8(clean).unwrap(), text.replace(key, "[key]"));
        }
    }

    #[test]
    fn a_placeholder_is_masked_in_errors_only() {
        assert_eq!(Redactor::for_answer("none").push(b"none left"), b"none left");
        assert_eq!(redact("none", b"bad key none"), b"bad key [key]");
    }
}
