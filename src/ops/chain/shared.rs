//! Several chains with one start as one kernel, which decodes each row once and runs every chain on it.
//!
//! The decoded values never form a column, since those of a batch of large files would not fit in one.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::call::Arguments;
use super::column::{Place, TensorColumn, TensorRow};
use super::kernel::{Chain, Family};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::udf::{FieldKernel, Show, call, call_of};

/// The result of each branch for one row, or `None` for a null file.
pub(crate) type SharedRow = Option<Vec<TensorRow>>;

/// One of the chains that share a start, with its arguments.
pub(crate) struct Branch<'a, F: Family> {
    pub(crate) chain: &'a Chain<F>,
    pub(crate) arguments: Arguments<'a>,
}

/// A family whose chains can share a decode.
pub(crate) trait SharesDecode: Family {
    /// The cost of the chain's own decode, where decoding a whole file costs 1. `None` if the chain cannot share.
    fn decode_cost(chain: &Chain<Self>) -> Option<f64>;

    /// Decodes each row by the first branch's start, and runs all branches on it. A row has a place for each branch.
    fn run_shared(branches: &[Branch<Self>], places: Vec<Vec<Place>>) -> Result<Vec<SharedRow>>;
}

/// The functions of [`ops::shared`](crate::ops::shared) for one family.
pub(crate) struct Sharing {
    pub(crate) start: fn(&Expr) -> Option<Expr>,
    pub(crate) join: fn(&[Expr]) -> Option<Expr>,
}

impl Sharing {
    pub(crate) const fn of<F: SharesDecode>() -> Self {
        Self { start: start::<F>, join: join::<F> }
    }
}

fn start<F: SharesDecode>(expr: &Expr) -> Option<Expr> {
    let (chain, arguments) = call_of::<Chain<F>>(expr).filter(|(chain, _)| chain.decodes())?;
    F::decode_cost(chain)?;
    let last = chain.start().places().max().unwrap_or(0);
    Some(call(chain.head(0), arguments[..=last].to_vec()))
}

fn join<F: SharesDecode>(chains: &[Expr]) -> Option<Expr> {
    let common = start::<F>(chains.first()?)?;
    let mut arguments = call_of::<Chain<F>>(&common)?.1[..1].to_vec();
    let mut branches = Vec::new();
    let mut cost = 0.0;
    for expr in chains {
        let (chain, of_chain) = call_of::<Chain<F>>(expr).filter(|_| start::<F>(expr).as_ref() == Some(&common))?;
        cost += F::decode_cost(chain)?;
        let first = arguments.len();
        arguments.extend_from_slice(&of_chain[1..]);
        branches.push((chain.clone(), first..arguments.len()));
    }
    (cost > 1.0).then(|| call(SharedDecode { name: format!("{}_decode_shared", F::NAME), branches }, arguments))
}

/// Gives a struct whose members are named by the numbers of the branches.
struct SharedDecode<F: Family> {
    name: String,
    /// Each chain, and where its arguments lie. Its first argument, the column of files, is the first of all.
    branches: Vec<(Chain<F>, Range<usize>)>,
}

impl<F: Family> SharedDecode<F> {
    /// The arguments of each branch.
    fn split<T: Clone>(&self, all: &[T]) -> Vec<Vec<T>> {
        self.branches.iter().map(|(_, places)| [&all[..1], &all[places.clone()]].concat()).collect()
    }
}

impl<F: SharesDecode> FieldKernel for SharedDecode<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn fingerprint(&self) -> Fingerprint {
        let mut hasher = Fingerprinter::new(&self.name);
        for (chain, places) in &self.branches {
            hasher.part(chain.fingerprint()).debug(places);
        }
        hasher.finish()
    }

    fn show_call(&self, arguments: &[Expr], show: Show) -> Option<String> {
        let branches = self.branches.iter().zip(self.split(arguments));
        let chains = branches.filter_map(|((chain, _), arguments)| chain.show_call(&arguments, show));
        Some(format!("{}({})", self.name, chains.collect::<Vec<_>>().join(", ")))
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        let mut members = Vec::new();
        for ((chain, _), fields) in self.branches.iter().zip(self.split(arguments)) {
            members.push(chain.output_field(&fields)?.with_name(members.len().to_string()));
        }
        Ok(Field::new_struct("", members, true))
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], output: &Field, rows: usize) -> Result<ArrayRef> {
        let DataType::Struct(members) = output.data_type() else { return Err(Error::internal("not a struct")) };
        let fields = self.split(fields);
        let arrays = self.split(arrays);
        let mut branches = Vec::new();
        for (nth, (chain, _)) in self.branches.iter().enumerate() {
            branches.push(Branch { chain, arguments: Arguments::new(&chain.steps, &fields[nth], &arrays[nth])? });
        }
        let mut columns = members.iter().map(|member| TensorColumn::new(member, rows)).collect::<Result<Vec<_>>>()?;
        let mut places: Vec<Vec<Place>> = (0..rows).map(|_| Vec::new()).collect();
        for column in &mut columns {
            places.iter_mut().zip(column.places()).for_each(|(of_row, place)| of_row.push(place));
        }
        let made = F::run_shared(&branches, places)?;
        let finish =
            |(nth, column): (usize, TensorColumn)| column.finish(made.iter().map(|row| row.as_ref()?.get(nth)));
        let columns = columns.into_iter().enumerate().map(finish).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(members.clone(), columns, None)?))
    }

    fn shares_rows(&self) -> bool {
        true
    }
}
