//! Settings that have been checked against their parameters, with the defaults filled in.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef};
use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::{Expr, lit};
use datafusion::prelude::ident;

use super::parameter::{Fallback, Kind, Numbers, Parameter};
use super::setting::{Part, Setting, Settings};
use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::tokenizer::Tokenizer;

/// The value of every parameter of one operator or step.
///
/// Expressions become arguments of the DataFusion call, and are known here by their places among those.
#[derive(Clone)]
pub(crate) struct Options {
    /// The name of the operator or the step.
    owner: &'static str,
    bindings: Vec<Binding>,
}

#[derive(Clone)]
struct Binding {
    parameter: Parameter,
    value: Value,
    is_stated: bool,
}

#[derive(Clone)]
enum Value {
    Absent,
    Numbers(Vec<Number>),
    Word(&'static str),
    Texts(Vec<String>),
    Argument(usize),
    Literal(Arc<Literal>),
    Columns(Vec<(String, usize)>),
    Tokenizer(Box<Tokenizer>),
}

#[derive(Clone, Copy, Debug)]
enum Number {
    Constant(f64),
    Argument(usize),
}

/// A constant of any type, as an array of one row.
struct Literal {
    expr: Expr,
    field: FieldRef,
    array: ArrayRef,
    content: Fingerprint,
}

impl Options {
    /// Checks `settings` against `parameters`, and adds the expressions among them to `arguments`.
    pub(crate) fn bind(
        owner: &'static str,
        parameters: &[Parameter],
        settings: &Settings,
        arguments: &mut Vec<Expr>,
    ) -> Result<Self> {
        let names: Vec<_> = parameters.iter().map(|parameter| parameter.name).collect();
        if let Some((name, _)) = settings.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(Error::invalid(format!("{owner} has no option {name}; it has {known}")));
        }
        let bind = |&parameter: &Parameter| {
            let stated = settings.get(parameter.name);
            let value = match stated {
                Some(parts) => Value::stated(&parameter, parts, arguments),
                None => Value::fallback(&parameter, arguments),
            };
            let value = value.map_err(|rule| Error::invalid(format!("{} of {owner} {rule}", parameter.name)))?;
            Ok(Binding { parameter, value, is_stated: stated.is_some() })
        };
        Ok(Self { owner, bindings: parameters.iter().map(bind).collect::<Result<_>>()? })
    }

    /// Fails if an expression stands for a number.
    pub(crate) fn check_constant(&self) -> Result<()> {
        let Some((name, _)) = self.number_arguments().next() else { return Ok(()) };
        Err(Error::invalid(format!("{name} is an expression, but the parameters of {} must be constants", self.owner)))
    }

    /// Takes a parameter's value away.
    pub(crate) fn clear(&mut self, name: &str) {
        if let Some(binding) = self.bindings.iter_mut().find(|binding| binding.parameter.name == name) {
            binding.value = Value::Absent;
        }
    }

    fn value(&self, name: &str) -> &Value {
        let binding = self.bindings.iter().find(|binding| binding.parameter.name == name);
        binding.map_or(&Value::Absent, |binding| &binding.value)
    }

    /// A parameter's numbers, which are none if it was left out. `None` if they differ by row.
    pub(crate) fn constant(&self, name: &str) -> Option<Numbers> {
        self.value(name).constant()
    }

    /// A parameter's first number. `None` if it differs by row, or was left out.
    pub(crate) fn number(&self, name: &str) -> Option<f64> {
        self.constant(name)?.first().copied()
    }

    /// Like [`number`](Self::number), for a count or a size.
    pub(crate) fn whole(&self, name: &str) -> Option<usize> {
        self.number(name).map(|number| number as usize)
    }

    /// Like [`constant`](Self::constant), but fails if the numbers differ by row.
    pub(crate) fn fixed(&self, name: &str) -> Result<Numbers> {
        self.constant(name).ok_or_else(|| Error::invalid(format!("{name} of {} must be a constant", self.owner)))
    }

    /// How many numbers a parameter has.
    pub(crate) fn count(&self, name: &str) -> usize {
        self.value(name).numbers().len()
    }

    pub(crate) fn is_on(&self, flag: &str) -> bool {
        self.number(flag) == Some(1.0)
    }

    /// Whether the caller gave the parameter, even if with its default.
    pub(crate) fn is_stated(&self, name: &str) -> bool {
        self.bindings.iter().any(|binding| binding.is_stated && binding.parameter.name == name)
    }

    /// A parameter's word as it is declared, or an empty one if it has numbers.
    pub(crate) fn word(&self, name: &str) -> &'static str {
        if let Value::Word(word) = self.value(name) { word } else { "" }
    }

    pub(crate) fn texts(&self, name: &str) -> &[String] {
        if let Value::Texts(texts) = self.value(name) { texts } else { &[] }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.texts(name).first().map(String::as_str)
    }

    pub(crate) fn tokenizer(&self) -> Result<&Tokenizer> {
        match self.value("tokenizer") {
            Value::Tokenizer(tokenizer) => Ok(tokenizer),
            _ => Err(Error::internal(format!("{} declares no tokenizer", self.owner))),
        }
    }

    /// The place of an input among the arguments. `None` if it was left out.
    pub(crate) fn place(&self, name: &str) -> Option<usize> {
        if let Value::Argument(place) = self.value(name) { Some(*place) } else { None }
    }

    /// The columns that a parameter names, each with its place among the arguments.
    pub(crate) fn columns(&self, name: &str) -> &[(String, usize)] {
        if let Value::Columns(columns) = self.value(name) { columns } else { &[] }
    }

    /// The field of a column parameter, given the fields of the arguments.
    pub(crate) fn field<'a>(&'a self, name: &str, fields: &'a [FieldRef]) -> Option<&'a FieldRef> {
        match self.value(name) {
            Value::Argument(place) => Some(&fields[*place]),
            Value::Literal(literal) => Some(&literal.field),
            _ => None,
        }
    }

    /// One row of a column parameter, given the arguments.
    pub(crate) fn row(&self, name: &str, arrays: &[ArrayRef], row: usize) -> Option<ArrayRef> {
        match self.value(name) {
            Value::Argument(place) => Some(arrays[*place].slice(row, 1)),
            Value::Literal(literal) => Some(Arc::clone(&literal.array)),
            _ => None,
        }
    }

    /// The places of the arguments that stand for numbers, each with its parameter's name.
    pub(crate) fn number_arguments(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.bindings.iter().flat_map(|binding| {
            binding.value.numbers().iter().filter_map(|number| match number {
                Number::Argument(place) => Some((binding.parameter.name, *place)),
                Number::Constant(_) => None,
            })
        })
    }

    /// A parameter's numbers for one row, in which `argument` gives the value of the argument at a place.
    pub(crate) fn numbers_in_row(&self, name: &str, argument: impl Fn(usize) -> f64) -> Numbers {
        self.value(name).in_row(argument)
    }

    /// Fails if an argument gives one row a number that its parameter does not take.
    pub(crate) fn check_row(&self, argument: impl Fn(usize) -> f64) -> Result<()> {
        for Binding { parameter, value, .. } in &self.bindings {
            if let Some(rule) = parameter.fault(&value.in_row(&argument)) {
                let rule = rule.replace("NaN", "null or NaN");
                return Err(Error::data(format!("{} of {} {rule}", parameter.name, self.owner)));
            }
        }
        Ok(())
    }

    /// Settings that bind to these options again, given the arguments of the call. Defaults are among them.
    pub(crate) fn settings(&self, arguments: &[Expr]) -> Settings {
        self.bindings.iter().filter_map(|binding| binding.setting(arguments)).collect()
    }

    /// Like [`settings`](Self::settings), with only what the caller gave.
    pub(crate) fn stated_settings(&self, arguments: &[Expr]) -> Settings {
        let stated = self.bindings.iter().filter(|binding| binding.is_stated);
        stated.filter_map(|binding| binding.setting(arguments)).collect()
    }

    /// Covers the name and every value. Stating a default does not change it.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let mut hasher = Fingerprinter::new(self.owner);
        for binding in &self.bindings {
            match &binding.value {
                Value::Absent => hasher.bytes("absent"),
                Value::Numbers(numbers) => hasher.debug(numbers),
                Value::Word(word) => hasher.debug(word),
                Value::Texts(texts) => hasher.debug(texts),
                Value::Argument(place) => hasher.debug(place),
                Value::Literal(literal) => hasher.part(literal.content),
                Value::Columns(columns) => hasher.debug(columns),
                Value::Tokenizer(tokenizer) => hasher.part(tokenizer.fingerprint()),
            };
        }
        hasher.finish()
    }
}

impl Binding {
    fn setting(&self, arguments: &[Expr]) -> Option<(String, Setting)> {
        let number = |number: &Number| match *number {
            Number::Constant(value) => Setting::from(value),
            Number::Argument(place) => arguments[place].clone().into(),
        };
        let setting = match &self.value {
            Value::Absent => return None,
            Value::Numbers(numbers) => numbers.iter().map(number).collect(),
            Value::Word(word) => (*word).into(),
            Value::Texts(texts) => texts.iter().map(String::as_str).collect(),
            Value::Argument(place) => arguments[*place].clone().into(),
            Value::Literal(literal) => literal.expr.clone().into(),
            Value::Columns(columns) => columns.iter().map(|(name, _)| name.as_str()).collect(),
            Value::Tokenizer(tokenizer) => Setting::tokenizer(tokenizer),
        };
        Some((self.parameter.name.to_owned(), setting))
    }
}

/// Adds an argument, and gives its place.
fn push(arguments: &mut Vec<Expr>, argument: Expr) -> usize {
    arguments.push(argument);
    arguments.len() - 1
}

/// Names what was given, for a message.
fn describe(parts: &[Part]) -> String {
    let word = parts.iter().find_map(|part| if let Part::Word(word) = part { Some(word) } else { None });
    match (parts, word) {
        (_, Some(word)) => format!("{word:?}"),
        ([Part::Expr(_)], _) => "an expression".to_owned(),
        ([Part::Tokenizer(_)], _) => "a tokenizer".to_owned(),
        _ => counted(parts.len() as u64, "number"),
    }
}

/// The constructors fail with the rule that is broken.
impl Value {
    fn fallback(parameter: &Parameter, arguments: &mut Vec<Expr>) -> Result<Self, String> {
        Ok(match parameter.fallback {
            Fallback::Required => return Err("is missing".to_owned()),
            Fallback::Absent => Self::Absent,
            Fallback::Numbers(&[number]) if parameter.kind == Kind::Input => {
                Self::Argument(push(arguments, lit(number)))
            }
            Fallback::Numbers(numbers) => Self::Numbers(numbers.iter().copied().map(Number::Constant).collect()),
            Fallback::Word(word) => Self::Word(word),
            Fallback::Texts(texts) => Self::Texts(texts.iter().map(|&text| text.to_owned()).collect()),
        })
    }

    fn stated(parameter: &Parameter, parts: &[Part], arguments: &mut Vec<Expr>) -> Result<Self, String> {
        let value = Self::of_kind(parameter, parts, arguments).ok_or_else(|| parameter.refusal(&describe(parts)))?;
        value.constant().and_then(|numbers| parameter.fault(&numbers)).map_or(Ok(value), Err)
    }

    /// `None` if `parts` are not of the parameter's kind.
    fn of_kind(parameter: &Parameter, parts: &[Part], arguments: &mut Vec<Expr>) -> Option<Self> {
        let text = |part: &Part| if let Part::Word(text) = part { Some(text.clone()) } else { None };
        Some(match (parameter.kind, parts) {
            (Kind::Tokenizer, [Part::Tokenizer(tokenizer)]) => Self::Tokenizer(tokenizer.clone()),
            (Kind::Column, [Part::Expr(expr)]) if let Some(literal) = Literal::of(expr) => {
                Self::Literal(literal.into())
            }
            (Kind::Input | Kind::Column, [Part::Expr(expr)]) => Self::Argument(push(arguments, Expr::clone(expr))),
            (Kind::Text, [_]) | (Kind::Texts, _) => Self::Texts(parts.iter().map(text).collect::<Option<_>>()?),
            (Kind::ColumnNames, _) => {
                let column = |part| text(part).map(|name| (name.clone(), push(arguments, ident(name))));
                Self::Columns(parts.iter().map(column).collect::<Option<_>>()?)
            }
            (Kind::Word | Kind::Numbers, [Part::Word(word)]) => {
                let word = word.replace('-', "_");
                Self::Word(parameter.words.iter().find(|known| known.eq_ignore_ascii_case(&word))?)
            }
            _ if parameter.counts.contains(&parts.len()) => {
                let number = |part: &Part| match part {
                    Part::Number(number) => Some(Number::Constant(*number)),
                    Part::Expr(expr) => Some(Number::Argument(push(arguments, Expr::clone(expr)))),
                    Part::Word(_) | Part::Tokenizer(_) => None,
                };
                Self::Numbers(parts.iter().map(number).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    fn numbers(&self) -> &[Number] {
        if let Self::Numbers(numbers) = self { numbers } else { &[] }
    }

    fn constant(&self) -> Option<Numbers> {
        let constant = |number: &Number| if let Number::Constant(value) = number { Some(*value) } else { None };
        self.numbers().iter().map(constant).collect()
    }

    fn in_row(&self, argument: impl Fn(usize) -> f64) -> Numbers {
        let value = |number: &Number| match *number {
            Number::Constant(value) => value,
            Number::Argument(place) => argument(place),
        };
        self.numbers().iter().map(value).collect()
    }
}

impl Literal {
    fn of(expr: &Expr) -> Option<Self> {
        let Expr::Literal(value, _) = expr else { return None };
        let array = value.to_array().ok()?;
        let mut content = Fingerprinter::new("literal");
        add_content(&array.to_data(), &mut content);
        let field = Arc::new(Field::new("", value.data_type(), true));
        Some(Self { expr: expr.clone(), field, array, content: content.finish() })
    }
}

fn add_content(data: &ArrayData, content: &mut Fingerprinter) {
    content.debug((data.data_type(), data.offset(), data.len(), data.nulls()));
    for buffer in data.buffers() {
        content.bytes(buffer.as_slice());
    }
    for child in data.child_data() {
        add_content(child, content);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARAMETERS: &[Parameter] = &[
        Parameter::whole("size", 1.0, 9.0).counts(&[1, 2]),
        Parameter::range("scale", 0.0, 1.0).or(&[0.25, 1.0]),
        Parameter::word("filter", &["nearest", "nearest_exact"]),
        Parameter::column("noise").optional(),
        Parameter::column_names("extra"),
    ];

    fn bind(settings: &Settings) -> Result<(Options, Vec<Expr>)> {
        let mut arguments = Vec::new();
        Ok((Options::bind("crop", PARAMETERS, settings, &mut arguments)?, arguments))
    }

    fn sized() -> Settings {
        Settings::default().with("size", 3)
    }

    #[test]
    fn a_stated_default_has_the_fingerprint_of_one_left_out() {
        let fingerprint = |settings: Settings| bind(&settings).unwrap().0.fingerprint();
        assert_eq!(fingerprint(sized()), fingerprint(sized().with("scale", (0.25, 1)).with("filter", "NEAREST")));
        for other in
            [sized().with("size", [3, 3]), sized().with("filter", "nearest-exact"), sized().with("noise", lit(1))]
        {
            assert_ne!(fingerprint(sized()), fingerprint(other));
        }
        assert_ne!(fingerprint(sized().with("noise", lit(1))), fingerprint(sized().with("noise", lit(2))));
    }

    #[test]
    fn expressions_become_arguments_in_the_order_of_their_parameters() {
        let settings = sized().with("extra", ["e"]).with("noise", ident("n")).with("size", (2, ident("s")));
        let (options, arguments) = bind(&settings).unwrap();
        assert_eq!(arguments, ["s", "n", "e"].map(ident));
        assert!(options.constant("size").is_none() && options.check_constant().is_err());
        assert_eq!(*options.numbers_in_row("size", |_| 7.0), [2.0, 7.0]);
        assert!(options.check_row(|_| 7.0).is_ok() && options.check_row(|_| f64::NAN).is_err());
        let (again, same_arguments) = bind(&options.settings(&arguments)).unwrap();
        assert_eq!((again.fingerprint(), same_arguments), (options.fingerprint(), arguments));
    }

    #[test]
    fn a_mistake_names_the_parameter_and_its_rule() {
        for (settings, message) in [
            (Settings::default(), "size of crop is missing"),
            (sized().with("side", 1), "crop has no option side; it has size, scale, filter, noise, extra"),
            (sized().with("size", 1.5), "size of crop must be a whole number from 1 to 9, not 1.5"),
            (sized().with("size", [1, 2, 3]), "size of crop must be 1 or 2 numbers, not 3 numbers"),
            (sized().with("scale", (1, 0)), "scale of crop must have the lower bound first, but 1 is above 0"),
            (sized().with("filter", "cubic"), r#"filter of crop must be "nearest" or "nearest_exact", not "cubic""#),
            (sized().with("extra", ident("e")), "extra of crop must be a list of strings, not an expression"),
        ] {
            assert_eq!(bind(&settings).err().unwrap().message(), message);
        }
    }
}
