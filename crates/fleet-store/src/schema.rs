//! The two tables.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

/// A table of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Table {
    /// A row for each upload, set of labels, metric, stack and address.
    Samples,
    /// A row for each upload, set of labels and metric.
    Profiles,
}

impl Table {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Samples, Self::Profiles];

    /// Its name in SQL, and its folder's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Profiles => "profiles",
        }
    }

    /// Its columns, with `text` as the type of those that hold text.
    pub fn schema(self, text: &DataType) -> SchemaRef {
        let text = |name| Field::new(name, text.clone(), false);
        let number = |name| Field::new(name, DataType::Int64, false);
        let time = Field::new("time", DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), false);
        let mut fields = vec![time, text("service"), text("host"), text("labels"), text("metric"), number("value")];
        fields.extend(match self {
            Self::Samples => {
                let address = Field::new("address", DataType::Int64, true);
                vec![text("function"), text("module"), address, text("stack"), text("category")]
            }
            Self::Profiles => {
                let gauge = Field::new("gauge", DataType::Boolean, false);
                vec![text("unit"), text("kind"), gauge, text("profile_type"), number("duration"), text("upload")]
            }
        });
        Arc::new(Schema::new(fields))
    }

    /// As the store reads and writes it: no text is copied for each row.
    pub(crate) fn dictionary_schema(self) -> SchemaRef {
        self.schema(&DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)))
    }
}
