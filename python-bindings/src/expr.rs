//! Expressions, and the tokenizers in them.

use std::path::PathBuf;

use arrowfeed::arrow::datatypes::{DataType, SchemaRef};
use arrowfeed::datafusion::common::tree_node::{Transformed, TreeNode};
use arrowfeed::datafusion::common::{DFSchema, ScalarValue};
use arrowfeed::datafusion::logical_expr::{
    BinaryExpr, Case, Expr as Tree, ExprFunctionExt, ExprSchemable, Operator, binary_expr, cast, lit, try_cast, when,
};
use arrowfeed::{IntoExpr, audio, image, random, text, video};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::exchange::{import_columns, import_schema};
use crate::host::wait;

#[pyclass(frozen)]
pub(crate) struct Tokenizer(text::Tokenizer);

#[pymethods]
impl Tokenizer {
    #[staticmethod]
    fn load(py: Python<'_>, path_or_name: PathBuf) -> PyResult<Self> {
        wait(py, || text::Tokenizer::load(path_or_name)).map(Self)
    }

    #[staticmethod]
    fn from_json(py: Python<'_>, json: String) -> PyResult<Self> {
        wait(py, || text::Tokenizer::from_json(json)).map(Self)
    }

    fn settings(&self, py: Python<'_>, for_chats: bool) -> PyResult<String> {
        if for_chats { wait(py, || self.0.settings_json()) } else { Ok(self.0.settings_in_use()) }
    }

    fn with_settings(&self, json: &str) -> PyResult<Self> {
        self.0.with_settings(json).or_raise().map(Self)
    }

    fn to_json(&self) -> &str {
        self.0.to_json()
    }
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub(crate) struct Expr(Tree);

fn only_type(one_field: &Bound<'_, PyAny>) -> PyResult<DataType> {
    let only = import_schema(one_field)?.fields().first().map(|field| field.data_type().clone());
    only.ok_or_else(|| PyValueError::new_err("a cast needs a type"))
}

fn unknown(operator: &str) -> PyErr {
    PyValueError::new_err(format!("there is no operator {operator:?}"))
}

#[pymethods]
impl Expr {
    #[staticmethod]
    fn column(name: String) -> Self {
        Self(arrowfeed::col(name))
    }

    #[staticmethod]
    fn literal(one_value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let value = import_columns(one_value)?.pop().ok_or_else(|| PyValueError::new_err("a literal needs a value"))?;
        Ok(Self(lit(ScalarValue::try_from_array(&value, 0).or_raise()?)))
    }

    #[staticmethod]
    fn binary(operator: &str, left: Self, right: Self) -> PyResult<Self> {
        let operator = match operator {
            "+" => Operator::Plus,
            "-" => Operator::Minus,
            "*" => Operator::Multiply,
            "/" => Operator::Divide,
            "%" => Operator::Modulo,
            "==" => Operator::Eq,
            "!=" | "^" => Operator::NotEq,
            "<" => Operator::Lt,
            "<=" => Operator::LtEq,
            ">" => Operator::Gt,
            ">=" => Operator::GtEq,
            "&" => Operator::And,
            "|" => Operator::Or,
            _ => return Err(unknown(operator)),
        };
        Ok(Self(binary_expr(left.0, operator, right.0)))
    }

    #[staticmethod]
    fn unary(operator: &str, operand: Self) -> PyResult<Self> {
        Ok(Self(match operator {
            "not" => !operand.0,
            "negate" => -operand.0,
            "is_null" => operand.0.is_null(),
            "is_not_null" => operand.0.is_not_null(),
            _ => return Err(unknown(operator)),
        }))
    }

    #[staticmethod]
    fn is_in(operand: Self, values: Vec<Self>) -> Self {
        Self(operand.0.in_list(values.into_iter().map(|value| value.0).collect(), false))
    }

    #[staticmethod]
    fn cast(operand: Self, one_field: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(cast(operand.0, only_type(one_field)?)))
    }

    #[staticmethod]
    fn checked_cast(operand: Self, one_field: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(arrowfeed::host::checked_cast(operand.0, only_type(one_field)?)))
    }

    #[staticmethod]
    fn try_cast(operand: Self, one_field: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(try_cast(operand.0, only_type(one_field)?)))
    }

    #[staticmethod]
    fn when(conditions: Vec<Self>, values: Vec<Self>, otherwise: Option<Self>) -> Self {
        let branches =
            conditions.into_iter().zip(values).map(|(condition, value)| (condition.0.into(), value.0.into()));
        Self(Tree::Case(Case::new(None, branches.collect(), otherwise.map(|value| value.0.into()))))
    }

    #[staticmethod]
    fn aggregate(sql_function: &str, arguments: Vec<Self>, distinct: bool) -> PyResult<Self> {
        let function = arrowfeed::host::builtin_aggregate(sql_function).or_raise()?;
        let call = function.call(arguments.into_iter().map(|argument| argument.0).collect());
        if distinct { call.distinct().build().or_raise().map(Self) } else { Ok(Self(call)) }
    }

    #[staticmethod]
    fn call(sql_function: &str, arguments: Vec<Self>) -> PyResult<Self> {
        let function = arrowfeed::host::builtin(sql_function).or_raise()?;
        Ok(Self(function.call(arguments.into_iter().map(|argument| argument.0).collect())))
    }

    #[staticmethod]
    fn random(kind: &str, parameters: Vec<Self>) -> PyResult<Self> {
        let mut parameters = parameters.into_iter().map(|parameter| parameter.0);
        Ok(Self(match (kind, parameters.next(), parameters.next()) {
            ("uniform", Some(low), Some(high)) => random::uniform(low, high),
            ("normal", Some(mean), Some(deviation)) => random::normal(mean, deviation),
            ("coin", Some(probability), None) => random::coin(probability),
            ("choice", Some(items), weights) => random::choice(items, weights),
            ("bits", None, None) => random::bits(),
            _ => return Err(unknown(kind)),
        }))
    }

    #[staticmethod]
    fn encode(
        column: Self,
        tokenizer: &Tokenizer,
        pair: Option<Self>,
        max_length: Option<usize>,
        truncation: &str,
        stride: Option<usize>,
        offsets: bool,
    ) -> PyResult<Self> {
        let operator = text::encode(column.0, &tokenizer.0).truncation(truncation.parse().or_raise()?).offsets(offsets);
        let operator = pair.into_iter().fold(operator, |operator, pair| operator.pair(pair.0));
        let operator = max_length.into_iter().fold(operator, text::Encode::max_length);
        stride.into_iter().fold(operator, text::Encode::stride).build().or_raise().map(Self)
    }

    #[staticmethod]
    fn chat(
        py: Python<'_>,
        messages: Self,
        tokenizer: &Tokenizer,
        template: Option<String>,
        tools: Option<Self>,
        train_on: &str,
        max_length: Option<usize>,
    ) -> PyResult<Self> {
        let operator = text::chat(messages.0, &tokenizer.0).train_on(train_on.parse().or_raise()?);
        let operator = tools.into_iter().fold(operator, |operator, tools| operator.tools(tools.0));
        let operator = template.into_iter().fold(operator, text::Chat::template);
        wait(py, || max_length.into_iter().fold(operator, text::Chat::max_length).build()).map(Self)
    }

    #[staticmethod]
    fn mask_tokens(
        py: Python<'_>,
        column: Self,
        tokenizer: &Tokenizer,
        probability: f64,
        whole_word: bool,
    ) -> PyResult<Self> {
        wait(py, || text::mask_tokens(column.0, &tokenizer.0).probability(probability).whole_word(whole_word).build())
            .map(Self)
    }

    #[staticmethod]
    #[allow(clippy::too_many_arguments, reason = "one for each keyword")]
    fn image_source(
        kind: &str,
        column: Self,
        mode: Option<String>,
        exif: bool,
        max_pixels: Option<u64>,
        device: Option<String>,
        boxes: Option<Self>,
        box_format: &str,
        per_box: Vec<String>,
        masks: Option<Self>,
    ) -> PyResult<Self> {
        let format = box_format.parse().or_raise()?;
        let start = if kind == "decode" { image::decode(column.0).exif(exif) } else { image::from_array(column.0) };
        let start =
            max_pixels.into_iter().fold(mode.into_iter().fold(start, image::Image::mode), image::Image::max_pixels);
        let start = device.into_iter().fold(start, image::Image::device);
        let start = boxes.into_iter().fold(start.per_box(per_box), |start, boxes| start.boxes(boxes.0, format));
        masks.into_iter().fold(start, |start, masks| start.masks(masks.0)).build().or_raise().map(Self)
    }

    #[staticmethod]
    fn step(family: &str, input: Self, name: &str, names: Vec<String>, values: Vec<Setting>) -> PyResult<Self> {
        let settings: Vec<_> = names.into_iter().zip(values.into_iter().map(Into::into)).collect();
        arrowfeed::host::with_step(family, input.0, name, &settings).or_raise().map(Self)
    }

    #[staticmethod]
    fn image_info(column: Self, exif: bool) -> Self {
        Self(if exif { image::info_with_exif(column.0) } else { image::info(column.0) })
    }

    #[staticmethod]
    fn audio_info(column: Self) -> Self {
        Self(audio::info(column.0))
    }

    #[staticmethod]
    fn video_info(column: Self) -> Self {
        Self(video::info(column.0))
    }

    #[staticmethod]
    fn one_hot(labels: Self, num_classes: usize, smoothing: f64) -> PyResult<Self> {
        image::one_hot(labels.0, num_classes, smoothing).or_raise().map(Self)
    }

    #[staticmethod]
    #[allow(clippy::too_many_arguments, reason = "one for each keyword")]
    fn mix_images(
        kind: &str,
        images: Self,
        labels: Self,
        num_classes: usize,
        alpha: f64,
        cutmix_alpha: f64,
        smoothing: f64,
        p: f64,
    ) -> PyResult<Self> {
        let mixing = match kind {
            "mixup" => image::mixup(images.0, labels.0, num_classes).alpha(alpha),
            "cutmix" => image::cutmix(images.0, labels.0, num_classes).alpha(alpha),
            _ => image::mixup_or_cutmix(images.0, labels.0, num_classes).alpha(alpha).cutmix_alpha(cutmix_alpha),
        };
        mixing.smoothing(smoothing).probability(p).build().or_raise().map(Self)
    }

    #[staticmethod]
    fn normalize(column: Self, form: &str) -> PyResult<Self> {
        Ok(Self(text::normalize(column.0, form.parse().or_raise()?)))
    }

    #[staticmethod]
    fn remove_stop_words(column: Self, words: Option<Vec<String>>) -> Self {
        Self(text::remove_stop_words(column.0, words.as_deref()))
    }

    #[staticmethod]
    fn tokenize(
        column: Self,
        tokenizer: &Tokenizer,
        special_tokens: bool,
        append: Option<String>,
        max_length: Option<usize>,
    ) -> PyResult<Self> {
        let operator = text::tokenize(column.0, &tokenizer.0).special_tokens(special_tokens);
        let operator = append.into_iter().fold(operator, text::Tokenize::append);
        max_length.into_iter().fold(operator, text::Tokenize::max_length).build().or_raise().map(Self)
    }
}

#[derive(FromPyObject)]
enum Setting {
    Word(String),
    Number(f64),
    Expr(Expr),
    Several(Vec<Setting>),
}

impl From<Setting> for image::Setting {
    fn from(setting: Setting) -> Self {
        match setting {
            Setting::Word(word) => word.as_str().into(),
            Setting::Number(number) => number.into(),
            Setting::Expr(expr) => expr.0.into(),
            Setting::Several(settings) => settings.into_iter().collect(),
        }
    }
}

#[derive(FromPyObject)]
pub(crate) enum ExprOrSql {
    Expr(Expr),
    Sql(String),
}

impl IntoExpr for ExprOrSql {
    fn into_expr(self, schema: &SchemaRef) -> arrowfeed::Result<Tree> {
        match self {
            Self::Expr(Expr(tree)) => with_python_division(tree, schema),
            Self::Sql(sql) => sql.into_expr(schema),
        }
    }
}

/// In Python, `/` of integers keeps the fraction and `%` takes the divisor's sign. In SQL, neither does.
fn with_python_division(tree: Tree, schema: &SchemaRef) -> arrowfeed::Result<Tree> {
    let schema = DFSchema::try_from(schema.clone())?;
    // An operand of a wrong name or type is left for the verb to report.
    let is_integer = |operand: &Tree| operand.get_type(&schema).is_ok_and(|known| known.is_integer());
    let rewritten = tree.transform_up(|node| {
        Ok(match node {
            Tree::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right })
                if is_integer(&left) && is_integer(&right) =>
            {
                Transformed::yes(cast(*left, DataType::Float64) / *right)
            }
            Tree::BinaryExpr(BinaryExpr { left, op: Operator::Modulo, right }) => {
                let rest = *left % (*right).clone();
                let signs_differ =
                    rest.clone().not_eq(lit(0)).and(rest.clone().lt(lit(0)).not_eq((*right).clone().lt(lit(0))));
                Transformed::yes(when(signs_differ, rest.clone() + *right).otherwise(rest)?)
            }
            other => Transformed::no(other),
        })
    })?;
    Ok(rewritten.data)
}
