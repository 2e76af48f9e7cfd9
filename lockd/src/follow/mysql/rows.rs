//! Reads chosen columns out of a rows event. The library's own rows copy each column's description, at several
//! times the cost.

use std::io;

use mysql_common::{
    Value,
    binlog::{
        events::{RowsEventData, TableMapEvent},
        value::BinlogValue,
    },
    constants::ColumnType,
    io::{ParseBuf, ReadMysqlExt},
};

/// The chosen columns of a row. One that the log has left out is none.
pub type Image = Vec<Option<Value>>;

pub struct Rows<'a> {
    input: ParseBuf<'a>,
    /// The type of each of the table's columns, and its particulars.
    types: Vec<(ColumnType, &'a [u8])>,
    /// The places of the columns that the old and the new image have.
    images: [Option<Vec<usize>>; 2],
    /// The places that are asked for, each with whether it is unsigned.
    chosen: Vec<(usize, bool)>,
    /// How many JSON columns the table has, if new images may have only the differences of some.
    partial_json: Option<usize>,
}

impl<'a> Rows<'a> {
    /// Gives none for rows that it cannot read.
    pub fn new(
        event: &'a RowsEventData<'a>,
        map: &'a TableMapEvent<'a>,
        chosen: Vec<(usize, bool)>,
    ) -> Option<Self> {
        let count = event.num_columns() as usize;
        let types = (0..count).map(|at| Some((map.get_column_type(at).ok()??, map.get_column_metadata(at)?)));
        let images = [event.columns_before_image(), event.columns_after_image()]
            .map(|bits| bits.map(|bits| bits.iter_ones().filter(|at| *at < count).collect()));
        let partial_json =
            matches!(event, RowsEventData::PartialUpdateRowsEvent(_)).then(|| map.json_column_count());
        Some(Self {
            input: ParseBuf(event.rows_data()),
            types: types.collect::<Option<_>>()?,
            images,
            chosen,
            partial_json,
        })
    }

    fn row(&mut self) -> io::Result<(Option<Image>, Option<Image>)> {
        let old = self.image(0)?;
        // Options come between the images. The only one is followed by a bit for each JSON column.
        if let Some(columns) = self.partial_json
            && self.input.read_lenenc_int()? != 0
        {
            self.input.parse::<&[u8]>(columns.div_ceil(8))?;
        }
        Ok((old, self.image(1)?))
    }

    fn image(&mut self, which: usize) -> io::Result<Option<Image>> {
        let Some(places) = &self.images[which] else { return Ok(None) };
        let nulls: &[u8] = self.input.parse(places.len().div_ceil(8))?;
        let mut image = vec![None; self.chosen.len()];
        for (index, &place) in places.iter().enumerate() {
            let (kind, particulars) = self.types[place];
            let is_unsigned = self.chosen.contains(&(place, true));
            let value = match nulls[index / 8] >> (index % 8) & 1 {
                1 => BinlogValue::Value(Value::NULL),
                // The library overflows on a negative time. None is ever spelt, so its bytes will do.
                _ if kind == ColumnType::MYSQL_TYPE_TIME2 => {
                    let digits = usize::from(particulars.first().copied().unwrap_or(0));
                    BinlogValue::Value(self.input.parse::<&[u8]>(3 + digits.div_ceil(2))?.into())
                }
                // Nor is JSON, which has its length before it whether it is whole or a difference.
                _ if kind == ColumnType::MYSQL_TYPE_JSON => {
                    self.input.checked_eat_u32_str().ok_or(io::ErrorKind::UnexpectedEof)?;
                    continue;
                }
                _ => self.input.parse((kind, particulars, is_unsigned, false))?,
            };
            if let BinlogValue::Value(mut value) = value {
                // The library does not extend the sign of three bytes.
                if let (ColumnType::MYSQL_TYPE_INT24, false, Value::Int(number)) =
                    (kind, is_unsigned, &mut value)
                {
                    *number = *number << 40 >> 40;
                }
                let wanted = self.chosen.iter().zip(&mut image).filter(|((chosen, _), _)| *chosen == place);
                wanted.for_each(|(_, slot)| *slot = Some(value.clone()));
            }
        }
        Ok(Some(image))
    }
}

/// Each row's old and new image.
impl Iterator for Rows<'_> {
    type Item = io::Result<(Option<Image>, Option<Image>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let left = self.input.len();
        if left == 0 {
            return None;
        }
        let row = self.row();
        if row.is_err() || self.input.len() == left {
            self.input = ParseBuf(&[]);
        }
        Some(row)
    }
}
