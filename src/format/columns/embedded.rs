//! Tables, types and floats in JSON, as saved plans hold them.

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::format::wire;

/// An Arrow stream in Base64.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Table(String);

impl Table {
    pub(crate) fn new(schema: &Schema, batches: &[RecordBatch]) -> Result<Self> {
        Ok(Self(STANDARD.encode(wire::encode(schema, batches)?)))
    }

    pub(crate) fn of_fields(fields: &[Field]) -> Result<Self> {
        Self::new(&Schema::new(fields.to_vec()), &[])
    }

    pub(crate) fn open(&self) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let bytes = STANDARD.decode(&self.0).map_err(|error| Error::data(format!("a table is damaged ({error})")))?;
        wire::decode(bytes.into())
    }

    pub(crate) fn fields(&self) -> Result<Vec<Field>> {
        Ok(self.open()?.0.fields().iter().map(|field| Field::clone(field)).collect())
    }
}

/// For `#[serde(with)]` on a list of fields.
pub(crate) mod fields {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::{Field, Table};

    pub(crate) fn serialize<S: Serializer>(fields: &[Field], out: S) -> Result<S::Ok, S::Error> {
        Table::of_fields(fields).map_err(ser::Error::custom)?.serialize(out)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<Field>, D::Error> {
        Table::deserialize(input)?.fields().map_err(de::Error::custom)
    }
}

/// JSON has no number for NaN or an infinity, so those go by their bits.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Float {
    Finite(f64),
    Other { bits: u64 },
}

impl From<f64> for Float {
    fn from(number: f64) -> Self {
        if number.is_finite() { Self::Finite(number) } else { Self::Other { bits: number.to_bits() } }
    }
}

impl From<Float> for f64 {
    fn from(float: Float) -> Self {
        match float {
            Float::Finite(number) => number,
            Float::Other { bits } => Self::from_bits(bits),
        }
    }
}

/// For `#[serde(with)]` on floats with their names.
pub(crate) mod named_floats {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Float;

    pub(crate) fn serialize<S: Serializer>(all: &[(String, f64)], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(all.iter().map(|(name, number)| (name, Float::from(*number))))
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<(String, f64)>, D::Error> {
        Ok(Vec::<(String, Float)>::deserialize(input)?.into_iter().map(|(name, float)| (name, float.into())).collect())
    }
}
