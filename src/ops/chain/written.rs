//! Steps as a Rust program writes them: a method for each step, and one for each option of the last.

use datafusion::logical_expr::Expr;

use super::Setting;
use crate::base::error::{Error, Result};
use crate::ops::spelling::Settings;

#[derive(Clone, Debug, Default)]
pub(crate) struct Written {
    steps: Vec<(&'static str, Settings)>,
    mistake: Option<String>,
}

impl Written {
    pub(crate) fn starting<const N: usize>(name: &'static str, settings: [(&str, Setting); N]) -> Self {
        let mut written = Self::default();
        written.step(name, settings);
        written
    }

    pub(crate) fn step<const N: usize>(&mut self, name: &'static str, settings: [(&str, Setting); N]) {
        self.steps.push((name, settings.map(|(name, setting)| (name.to_owned(), setting)).into()));
    }

    pub(crate) fn option(&mut self, name: &str, setting: Setting) {
        match self.steps.last_mut() {
            Some((_, settings)) => settings.push((name.to_owned(), setting)),
            None => self.refuse(format!("{name} is an option of a step; put it after one")),
        }
    }

    pub(crate) fn refuse(&mut self, mistake: String) {
        self.mistake.get_or_insert(mistake);
    }

    /// Fails with the first mistake.
    pub(crate) fn steps(self) -> Result<Vec<(&'static str, Settings)>> {
        self.mistake.map_or(Ok(self.steps), |mistake| Err(Error::invalid(mistake)))
    }

    pub(crate) fn build(
        self,
        column: Expr,
        with_step: impl Fn(Expr, &str, &[(String, Setting)]) -> Result<Expr>,
    ) -> Result<Expr> {
        self.steps()?.iter().try_fold(column, |chain, (name, settings)| with_step(chain, name, settings))
    }
}

/// For a builder whose field `written` is a [`Written`].
macro_rules! step_methods {
    ($builder:ty: $($(#[$doc:meta])* $name:ident($($parameter:ident),*);)*) => {
        impl $builder {$(
            $(#[$doc])*
            pub fn $name(mut self, $($parameter: impl Into<$crate::ops::chain::Setting>),*) -> Self {
                self.written.step(stringify!($name), [$((stringify!($parameter), $parameter.into())),*]);
                self
            }
        )*}
    };
}

macro_rules! option_methods {
    ($builder:ty: $($(#[$doc:meta])* $name:ident $(as $parameter:ident)?;)*) => {
        /// Options of the last step.
        impl $builder {$(
            $(#[$doc])*
            pub fn $name(mut self, $name: impl Into<$crate::ops::chain::Setting>) -> Self {
                self.written.option([$(stringify!($parameter),)? stringify!($name)][0], $name.into());
                self
            }
        )*}
    };
}

pub(crate) use {option_methods, step_methods};
