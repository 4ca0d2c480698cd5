//! A text file, in whatever encoding and with whatever line endings it was saved.

use std::{fs::File, io::Read, path::Path};

const MAX_BYTES: u64 = 4 << 20;

/// Reads a file of at most 4 MiB. The error gives the cause, then the remedy, but not the file.
pub(crate) fn read_text(file: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read it: {cause}; check the path"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err("it is over 4 MiB; check that this is the right file".to_owned());
    }
    Ok(tidy(&decode(&bytes)))
}

/// Reads certificates or a key. They may be indented, as when copied out of YAML, and joined from
/// files that each began with a byte-order mark or lacked a last line break.
pub fn read_pem(file: &Path) -> Result<String, String> {
    let name = file.to_string_lossy();
    let text = read_text(file).map_err(|why| match name.contains("-----") || name.len() > 200 {
        // A key itself, as it is or in Base64, must not be shown.
        true => "there is no such file; give a file's path, and not its contents".to_owned(),
        false => format!("{name}: {why}"),
    })?;
    let text = text.replace("-----BEGIN ", "\n-----BEGIN ").replace('\u{feff}', "");
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

/// Drops the marks of a file's start and end, and ends each line with a line feed alone.
pub(crate) fn tidy(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// UTF-16 in either order, with or without its mark; else UTF-8; else Latin-1.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    }
}
