//! The definition of one setting. Its key, flag, variable and row in the manual all come from it.

#[derive(Clone, Copy)]
pub struct Setting {
    /// In the job file, with dots between the tables. Empty if only a variable sets it.
    pub key: &'static str,
    pub flag: Option<Flag>,
    pub variable: Option<&'static str>,
    /// In words.
    pub default: &'static str,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub struct Flag {
    pub long: &'static str,
    pub short: Option<char>,
    pub alias: Option<&'static str>,
    pub takes: Takes,
}

/// What follows a flag. The text is the value's name in the help.
#[derive(Clone, Copy)]
pub enum Takes {
    One(&'static str),
    /// The flag may be repeated, and its values make a list.
    Many(&'static str),
    /// The same for text, which may begin with a hyphen.
    Sentences,
    /// `NAME=VALUE`, as often as wanted.
    Pairs,
    Json,
    /// Without a value it stands for `true`.
    Optional(&'static str),
    /// It stands for this value.
    Nothing(bool),
}

impl Setting {
    pub const fn new(key: &'static str, help: &'static str) -> Self {
        Self { key, flag: None, variable: None, default: "", help }
    }

    pub const fn flag(self, long: &'static str, takes: Takes) -> Self {
        Self { flag: Some(Flag { long, short: None, alias: None, takes }), ..self }
    }

    pub const fn short(self, short: char) -> Self {
        Self { flag: Some(Flag { short: Some(short), ..self.flag.expect("the long flag comes first") }), ..self }
    }

    pub const fn alias(self, alias: &'static str) -> Self {
        Self { flag: Some(Flag { alias: Some(alias), ..self.flag.expect("the long flag comes first") }), ..self }
    }

    pub const fn variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }

    pub const fn default(self, default: &'static str) -> Self {
        Self { default, ..self }
    }
}
