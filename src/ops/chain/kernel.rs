//! A start and the steps after it as one kernel, and what a family must add to that.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::call::Arguments;
use super::step::{DECODE, FROM_ARRAY, Medium, Spec, Step, is_start};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::options::{Parameter, Settings};
use crate::ops::udf::{FieldKernel, SavedCall, Show, call, call_of};

/// What is particular to the chains of images, audio, videos or volumes: their steps, and how rows come in and go out.
pub(crate) trait Family: Sized + 'static {
    type Medium: Medium;
    /// The name in saved plans, and the prefix of the steps in SQL.
    const NAME: &'static str;

    /// The family's steps, with its two starts.
    fn specs() -> impl Iterator<Item = &'static Spec<Self::Medium>>;

    /// Fails for the mistakes that show without the columns. It runs as each step is added.
    fn check(_: &Chain<Self>) -> Result<()> {
        Ok(())
    }

    /// The field of the result, or why the arguments will not do.
    fn output_field(chain: &Chain<Self>, arguments: &[FieldRef]) -> Result<Field>;

    fn run(chain: &Chain<Self>, arguments: &Arguments, output: &Field) -> Result<ArrayRef>;
}

/// A family as the registry holds it.
pub(crate) struct Steps {
    pub(crate) name: &'static str,
    pub(crate) names: fn() -> Vec<&'static str>,
    /// The parameters of a step, if the family has it.
    pub(crate) parameters: fn(&str) -> Option<Vec<Parameter>>,
    pub(crate) with_step: fn(Expr, &str, &Settings) -> Result<Expr>,
    pub(crate) is_chain: fn(&Expr) -> bool,
}

impl Steps {
    pub(crate) const fn of<F: Family>() -> Self {
        Self {
            name: F::NAME,
            names: || F::specs().map(|spec| spec.name).collect(),
            parameters: |name| spec::<F>(name).ok().map(Spec::all_parameters),
            with_step: with_step::<F>,
            is_chain: |expr| call_of::<Chain<F>>(expr).is_some(),
        }
    }
}

pub(super) fn spec<F: Family>(name: &str) -> Result<&'static Spec<F::Medium>> {
    let unknown = || Error::invalid(format!("there is no {} step {name:?}", F::NAME));
    F::specs().find(|spec| spec.name == name).ok_or_else(unknown)
}

/// `input` with one more step. A chain of the family grows, and anything else is taken for a column of arrays.
pub(crate) fn with_step<F: Family>(input: Expr, name: &str, settings: &Settings) -> Result<Expr> {
    let spec = spec::<F>(name)?;
    let (mut steps, mut arguments) = match call_of::<Chain<F>>(&input) {
        _ if is_start(name) => (Vec::new(), vec![input]),
        Some((chain, arguments)) => (chain.steps.clone(), arguments.to_vec()),
        None => return with_step::<F>(with_step::<F>(input, FROM_ARRAY, &Settings::default())?, name, settings),
    };
    steps.push(Step::new(spec, settings, &mut arguments)?);
    let chain = Chain::<F>::new(steps);
    F::check(&chain)?;
    Ok(call(chain, arguments))
}

/// The kernel of a chain.
pub(crate) struct Chain<F: Family> {
    /// The SQL name of the last step.
    name: String,
    /// The first step is a start, and no other is.
    pub(crate) steps: Vec<Step<F::Medium>>,
}

impl<F: Family> Clone for Chain<F> {
    fn clone(&self) -> Self {
        Self::new(self.steps.clone())
    }
}

impl<F: Family> Chain<F> {
    fn new(steps: Vec<Step<F::Medium>>) -> Self {
        Self { name: format!("{}_{}", F::NAME, steps[steps.len() - 1].spec.name), steps }
    }

    pub(crate) fn start(&self) -> &Step<F::Medium> {
        &self.steps[0]
    }

    /// The steps after the start.
    pub(crate) fn rest(&self) -> &[Step<F::Medium>] {
        &self.steps[1..]
    }

    /// Whether the chain starts from files.
    pub(crate) fn decodes(&self) -> bool {
        self.start().spec.name == DECODE
    }

    /// The chain of the start and the `count` steps after it.
    pub(crate) fn head(&self, count: usize) -> Self {
        Self::new(self.steps[..=count].to_vec())
    }
}

impl<F: Family> FieldKernel for Chain<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn fingerprint(&self) -> Fingerprint {
        let mut hasher = Fingerprinter::new(F::NAME);
        for step in &self.steps {
            hasher.part(step.fingerprint());
        }
        hasher.finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        for step in &self.steps {
            for (name, place) in step.number_arguments() {
                let found = arguments[place].data_type();
                if !found.is_numeric() && *found != DataType::Boolean {
                    return Err(Error::invalid(format!("{name} of {} must be a number, not {found}", step.spec.name)));
                }
            }
        }
        F::output_field(self, arguments)
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], output: &Field, _: usize) -> Result<ArrayRef> {
        F::run(self, &Arguments::new(&self.steps, fields, arrays)?, output)
    }

    fn show_call(&self, arguments: &[Expr], show: Show) -> Option<String> {
        let steps = self.steps.iter().enumerate().map(|(nth, step)| {
            let (column, settings) = ((nth == 0).then(|| show(&arguments[0])), step.stated_settings(arguments));
            format!(
                ".{}({})",
                step.spec.name,
                column.into_iter().chain(settings.shown(show)).collect::<Vec<_>>().join(", ")
            )
        });
        Some(format!("{}{}", F::NAME, steps.collect::<String>()))
    }

    fn saved_call(&self, arguments: &[Expr]) -> Option<SavedCall> {
        let start = (self.start().spec.name.to_owned(), self.start().settings(arguments));
        // Some steps refuse an option that has no effect there, even with its default.
        let rest = self.rest().iter().map(|step| (step.spec.name.to_owned(), step.stated_settings(arguments)));
        let steps = [start].into_iter().chain(rest).collect();
        Some(SavedCall { name: F::NAME.to_owned(), inputs: arguments[..1].to_vec(), steps, ..SavedCall::default() })
    }

    fn shares_rows(&self) -> bool {
        true
    }
}
