//! MySQL's binary JSON as text, spelled as the server would spell it.

use std::io::{self, Write};

use mysql_async::binlog::jsonb::{JsonDom, JsonNumber, JsonScalar, Value};
use mysql_common::io::ParseBuf;

/// The server's own limit is 100.
const MOST_DEPTH: usize = 128;
const BASE64_LINE: usize = 76;

pub fn text(binary: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::with_capacity(binary.len());
    write(ParseBuf(binary).parse(()).ok()?, 0, &mut text).ok().map(|()| text)
}

fn write(value: Value, depth: usize, out: &mut Vec<u8>) -> io::Result<()> {
    match value {
        _ if depth > MOST_DEPTH => Err(io::ErrorKind::InvalidData.into()),
        Value::SmallArray(items) => write_all(b"[]", items.iter().map(|own| Ok((None, own?))), depth, out),
        Value::LargeArray(items) => write_all(b"[]", items.iter().map(|own| Ok((None, own?))), depth, out),
        Value::SmallObject(members) => write_all(
            b"{}",
            members.iter().map(|own| own.map(|(key, own)| (Some(key.value().into()), own))),
            depth,
            out,
        ),
        Value::LargeObject(members) => write_all(
            b"{}",
            members.iter().map(|own| own.map(|(key, own)| (Some(key.value().into()), own))),
            depth,
            out,
        ),
        scalar => match scalar.parse()? {
            JsonDom::Scalar(scalar) => write_scalar(scalar, out),
            JsonDom::Container(_) => Err(io::ErrorKind::InvalidData.into()),
        },
    }
}

fn write_all<'a>(
    &[open, close]: &[u8; 2],
    members: impl Iterator<Item = io::Result<(Option<String>, Value<'a>)>>,
    depth: usize,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    out.push(open);
    for (at, member) in members.enumerate() {
        let (key, value) = member?;
        out.extend(if at > 0 { &b", "[..] } else { b"" });
        if let Some(key) = key {
            serde_json::to_writer(&mut *out, &key)?;
            out.extend(b": ");
        }
        write(value, depth + 1, out)?;
    }
    out.write_all(&[close])
}

fn write_scalar(scalar: JsonScalar, out: &mut Vec<u8>) -> io::Result<()> {
    match scalar {
        JsonScalar::Number(JsonNumber::Decimal(number)) => write!(out, "{number}"),
        JsonScalar::Number(JsonNumber::Double(number)) => {
            let (plain, size) = (number.to_string(), number.abs());
            match plain.contains('.') {
                _ if size != 0.0 && size < 1e-15 => write!(out, "{number:e}"),
                true => write!(out, "{plain}"),
                false if size < 1e15 => write!(out, "{plain}.0"),
                false => write!(out, "{number:e}"),
            }
        }
        JsonScalar::Opaque(opaque) => {
            let spelled = opaque.to_string();
            let (kind, base64) = spelled.rsplit_once(':').unwrap_or_default();
            let lines: Vec<&[u8]> = base64.as_bytes().chunks(BASE64_LINE).collect();
            write!(out, "\"{kind}:{}\"", String::from_utf8_lossy(&lines.join(&b"\\n"[..])))
        }
        other => Ok(serde_json::to_writer(out, &serde_json::Value::from(other))?),
    }
}
