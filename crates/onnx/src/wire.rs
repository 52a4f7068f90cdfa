//! The protobuf wire format. Protobuf crates decode from one slice, and this file may not be in memory at all.

use std::rc::Rc;

use crate::file::{File, corrupt};
use crate::{Bytes, Error, Result};

/// The bytes of a message, string or packed list. Reading advances `start`.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn size(self) -> u64 {
        self.end - self.start
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Varint,
    Fixed32,
    Fixed64,
    Delimited,
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub number: u64,
    encoding: Encoding,
    payload: Span,
}

impl Field {
    fn expect(self, encoding: Encoding) -> Result<Span> {
        if self.encoding != encoding {
            return Err(corrupt(self.payload.start, "a field of the wrong type"));
        }
        Ok(self.payload)
    }

    pub fn span(self) -> Result<Span> {
        self.expect(Encoding::Delimited)
    }

    /// The elements of a repeated field. A lone element is encoded just like a packed list of one.
    pub fn elements(self, encoding: Encoding) -> Result<Span> {
        self.expect(if self.encoding == Encoding::Delimited { Encoding::Delimited } else { encoding })
    }
}

impl File {
    fn take(&self, from: &mut Span, count: u64) -> Result<Span> {
        let start = from.start;
        if count > from.size() {
            self.check(start, count)?;
            return Err(corrupt(start, "a field that overruns its message"));
        }
        from.start += count;
        Ok(Span { start, end: from.start })
    }

    fn varint(&mut self, from: &mut Span) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let offset = self.take(from, 1)?.start;
            let byte = self.pages.at(offset)[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(corrupt(from.start, "an overlong number"))
    }

    /// The next field of a message.
    pub fn field(&mut self, message: &mut Span) -> Result<Option<Field>> {
        if message.size() == 0 {
            return Ok(None);
        }
        let key = self.varint(message)?;
        let (encoding, size) = match key & 7 {
            _ if key < 8 => return Err(corrupt(message.start - 1, "a field numbered zero")),
            0 => {
                let mut after = *message;
                self.varint(&mut after)?;
                (Encoding::Varint, after.start - message.start)
            }
            1 => (Encoding::Fixed64, 8),
            2 => (Encoding::Delimited, self.varint(message)?),
            5 => (Encoding::Fixed32, 4),
            _ => return Err(corrupt(message.start - 1, "a field of no known type")),
        };
        Ok(Some(Field { number: key >> 3, encoding, payload: self.take(message, size)? }))
    }

    pub fn int(&mut self, field: Field) -> Result<i64> {
        Ok(self.varint(&mut field.expect(Encoding::Varint)?)? as i64)
    }

    pub fn float(&mut self, field: Field) -> Result<f32> {
        Ok(f32::from_le_bytes(self.array(field.expect(Encoding::Fixed32)?.start)?))
    }

    pub fn string(&mut self, field: Field) -> Result<String> {
        let span = field.span()?;
        self.text(span.start, span.size())
    }

    pub fn push_string(&mut self, field: Field, list: &mut Vec<String>) -> Result<()> {
        let string = self.string(field)?;
        self.push(list, string)
    }

    pub fn push_ints(&mut self, field: Field, list: &mut Vec<i64>) -> Result<()> {
        let mut elements = field.elements(Encoding::Varint)?;
        while elements.size() > 0 {
            let value = self.varint(&mut elements)?;
            self.push(list, value as i64)?;
        }
        Ok(())
    }

    pub fn push_floats(&mut self, field: Field, list: &mut Vec<f32>) -> Result<()> {
        let mut elements = field.elements(Encoding::Fixed32)?;
        while elements.size() > 0 {
            let value = f32::from_le_bytes(self.array(self.take(&mut elements, 4)?.start)?);
            self.push(list, value)?;
        }
        Ok(())
    }
}

/// Decodes [`crate::Data::Varints`] into exactly the little-endian elements of `width` bytes (1 to 8) that fill `into`.
pub fn read_varints(bytes: &Bytes, width: usize, into: &mut [u8]) -> Result<()> {
    let mut file = File::new(Rc::new(bytes.clone()));
    let mut rest = Span { start: 0, end: file.size() };
    let needed = into.len() / width;
    let mut elements = into.chunks_exact_mut(width);
    let mut count = 0;
    while rest.size() > 0 {
        let value = file.varint(&mut rest)?;
        if let Some(element) = elements.next() {
            element.copy_from_slice(&value.to_le_bytes()[..width]);
        }
        count += 1;
    }
    if count != needed as u64 {
        return Err(Error(format!("it holds {count} values, but its shape needs {needed}")));
    }
    Ok(())
}
