//! Signal processing on slices of one channel.

pub(super) mod convolve;
pub(super) mod mel;
pub(super) mod resample;
pub(super) mod stft;
pub(super) mod vocoder;
pub(super) mod whisper;

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use wide::f32x8;

/// The plans that a thread keeps. A chain needs a handful, but a speed that is drawn for each row makes new ones forever.
const MAX_PLANS: usize = 16;

thread_local! {
    /// The one that was used last comes last.
    static PLANS: RefCell<Vec<Rc<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// The tables for `key`, made once by each thread. They hold nothing of the clips that they serve.
fn planned<K: PartialEq + 'static, T: 'static>(key: K, make: impl FnOnce(&K) -> T) -> Rc<T> {
    let found = PLANS.with_borrow_mut(|plans| {
        let at =
            plans.iter().rposition(|plan| plan.downcast_ref::<(K, Rc<T>)>().is_some_and(|entry| entry.0 == key))?;
        plans[at..].rotate_left(1);
        plans.last()?.downcast_ref::<(K, Rc<T>)>().map(|entry| Rc::clone(&entry.1))
    });
    found.unwrap_or_else(|| {
        let made = Rc::new(make(&key));
        PLANS.with_borrow_mut(|plans| {
            plans.drain(..(plans.len() + 1).saturating_sub(MAX_PLANS));
            plans.push(Rc::new((key, Rc::clone(&made))));
        });
        made
    })
}

/// Changes `values` eight at a time.
pub(super) fn each(values: &mut [f32], change: impl Fn(f32x8) -> f32x8) {
    let (whole, rest) = values.as_chunks_mut::<8>();
    whole.iter_mut().for_each(|eight| *eight = change((*eight).into()).to_array());
    let last = change(std::array::from_fn::<_, 8, _>(|nth| rest.get(nth).copied().unwrap_or(1.0)).into());
    rest.copy_from_slice(&last.to_array()[..rest.len()]);
}

pub(super) fn highest(values: &[f32]) -> f32 {
    let (whole, rest) = values.as_chunks::<8>();
    let most = whole.iter().fold(f32x8::splat(f32::MIN), |most, eight| most.fast_max((*eight).into()));
    most.to_array().iter().chain(rest).copied().fold(f32::MIN, f32::max)
}

/// The mean of `term`, in double precision and in several sums, which do not wait for one another.
pub(super) fn mean_of(values: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let (whole, rest) = values.as_chunks::<8>();
    let mut sums = [0.0; 8];
    whole.iter().for_each(|eight| sums.iter_mut().zip(eight).for_each(|(sum, &value)| *sum += term(value.into())));
    (sums.iter().sum::<f64>() + rest.iter().map(|&value| term(value.into())).sum::<f64>()) / values.len() as f64
}

pub(super) fn mean_square(values: &[f32]) -> f64 {
    mean_of(values, |value| value * value)
}
