//! A piece is its files end to end: a name and then content, each after its length in eight bytes.

use std::io::{self, Read, Write};

use rowpump_job::{Error, Result};

use super::name;

pub fn write(name: &str, content: &[u8], piece: &mut impl Write) -> io::Result<()> {
    [name.as_bytes(), content].iter().try_for_each(|bytes| {
        piece.write_all(&(bytes.len() as u64).to_le_bytes()).and_then(|()| piece.write_all(bytes))
    })
}

pub fn read(piece: &mut impl Read) -> Result<(String, Vec<u8>)> {
    let name = name::check(&bytes(piece)?).map_err(Error::data)?.into();
    Ok((name, bytes(piece)?))
}

fn bytes(piece: &mut impl Read) -> Result<Vec<u8>> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    piece.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    match piece.take(length).read_to_end(&mut bytes)? {
        read if read as u64 == length => Ok(bytes),
        _ => Err(Error::data("a staged piece is damaged")),
    }
}
