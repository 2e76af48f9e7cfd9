//! Makes a table's room ahead of its items, which spares a load every split and nearly every resize.

use super::{Dict, Item, MERGE_AT, SPLIT_AT, Table};

impl<T: Item> Dict<T> {
    /// An empty one, with the tables that it would have at `count` items. Call [`Self::trim`] once it is full.
    pub fn with_room(count: usize) -> Self {
        let tables = count.div_ceil(SPLIT_AT).max(1);
        let level = tables.ilog2();
        let tables: Vec<_> = (0..tables)
            .map(|index| {
                let is_split = (index | 1 << level) < tables;
                Table::with_room(count >> (level + u32::from(is_split)))
            })
            .collect();
        Self { heap_bytes: tables.iter().map(Table::heap_bytes).sum(), tables, len: 0 }
    }

    /// Gives back the room of items that never came.
    pub fn trim(&mut self) {
        while self.tables.len() > 1 && self.len < self.tables.len() * MERGE_AT {
            self.merge();
        }
        for index in 0..self.tables.len() {
            self.resizing(index, |table| {
                if table.len < table.slots().len() / 2 {
                    *table = Table::of(table.take_all(), table.floor);
                }
            });
        }
    }
}
