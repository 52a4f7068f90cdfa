//! The FlatBuffers encoding: tables that find their fields through a layout, and vectors. Every offset is checked.

use crate::Result;
use crate::file::{File, corrupt};

/// The position of a table.
#[derive(Clone, Copy)]
pub(crate) struct Table(pub u64);

impl File {
    fn word(&mut self, position: u64) -> Result<u64> {
        Ok(u32::from_le_bytes(self.array(position)?).into())
    }

    /// Where the offset stored at `position` points.
    pub fn follow(&mut self, position: u64) -> Result<u64> {
        Ok(position + self.word(position)?)
    }

    /// The position of a field, unless it has its default value.
    fn slot(&mut self, table: Table, slot: u16) -> Result<Option<u64>> {
        let back = i32::from_le_bytes(self.array(table.0)?);
        let layout = table.0.checked_add_signed(-i64::from(back)).ok_or_else(|| corrupt(table.0, "a bad table"))?;
        let entry = 4 + 2 * slot;
        if entry + 2 > u16::from_le_bytes(self.array(layout)?) {
            return Ok(None);
        }
        let offset = u16::from_le_bytes(self.array(layout + u64::from(entry))?);
        Ok((offset != 0).then_some(table.0 + u64::from(offset)))
    }

    /// The bytes of a scalar field whose default is zero.
    pub fn scalar<const N: usize>(&mut self, table: Table, slot: u16) -> Result<[u8; N]> {
        self.slot(table, slot)?.map_or(Ok([0; N]), |position| self.array(position))
    }

    fn target(&mut self, table: Table, slot: u16) -> Result<Option<u64>> {
        self.slot(table, slot)?.map(|position| self.follow(position)).transpose()
    }

    pub fn child(&mut self, table: Table, slot: u16) -> Result<Option<Table>> {
        Ok(self.target(table, slot)?.map(Table))
    }

    pub fn required_child(&mut self, table: Table, slot: u16) -> Result<Table> {
        self.child(table, slot)?.ok_or_else(|| corrupt(table.0, "a table that lacks a required field"))
    }

    /// The position of a vector's first element and their number. An absent vector is empty.
    pub fn vector(&mut self, table: Table, slot: u16) -> Result<(u64, u64)> {
        self.target(table, slot)?.map_or(Ok((0, 0)), |position| Ok((position + 4, self.word(position)?)))
    }

    pub fn label(&mut self, table: Table, slot: u16) -> Result<String> {
        let (start, count) = self.vector(table, slot)?;
        self.text(start, count)
    }

    /// Reads each element of a vector, `width` bytes apart, from its position.
    fn elements<T>(
        &mut self,
        (start, count): (u64, u64),
        width: u64,
        read: impl Fn(&mut File, u64) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.check(start, count * width)?;
        let mut list = Vec::new();
        for index in 0..count {
            let item = read(self, start + index * width)?;
            self.push(&mut list, item)?;
        }
        Ok(list)
    }

    pub fn scalars<T, const N: usize>(&mut self, table: Table, slot: u16, from: fn([u8; N]) -> T) -> Result<Vec<T>> {
        let vector = self.vector(table, slot)?;
        self.elements(vector, N as u64, |file, position| file.array(position).map(from))
    }

    pub fn labels(&mut self, table: Table, slot: u16) -> Result<Vec<String>> {
        self.children(table, slot, |file, Table(position)| {
            let count = file.word(position)?;
            file.text(position + 4, count)
        })
    }

    pub fn children<T>(&mut self, table: Table, slot: u16, read: fn(&mut File, Table) -> Result<T>) -> Result<Vec<T>> {
        let vector = self.vector(table, slot)?;
        self.elements(vector, 4, |file, position| {
            let child = Table(file.follow(position)?);
            read(file, child)
        })
    }
}
