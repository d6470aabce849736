//! Names of the Container Device Interface: `VENDOR/CLASS=DEVICE`, such as `nvidia.com/gpu=all`.

/// The `driver` of a request for such devices.
pub const DRIVER: &str = "cdi";

pub fn is_name(text: &str) -> bool {
    parts(text).is_some()
}

pub fn is_gpu(text: &str) -> bool {
    parts(text).is_some_and(|(_, class, _)| class == "gpu")
}

/// The vendor, the class and the device.
pub(super) fn parts(text: &str) -> Option<(&str, &str, &str)> {
    let (vendor, rest) = text.split_once('/')?;
    let (class, device) = rest.split_once('=')?;
    let is_word = |word: &str, marks: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    (is_word(vendor, "._-") && is_word(class, "._-") && is_word(device, "._-:")).then_some((vendor, class, device))
}
