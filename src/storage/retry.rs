//! When a failed request is sent again. Every store and the Hub share this policy, and `object_store`'s own is off,
//! as it reads neither `Retry-After` nor `RateLimit`.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use http::{HeaderMap, Method, StatusCode};
use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService};

use super::failure::{asks_instance, innermost};
use super::runtime::aside;
use crate::base::interrupt::CancelToken;
use crate::base::notice;

/// A minute longer than the five for which the Hub's quotas last.
const OUTAGE_BUDGET: Duration = Duration::from_secs(360);
/// For a server that has never answered, and so is more likely misspelt than down. Shorter waits are not announced.
const FIRST_CONTACT_BUDGET: Duration = Duration::from_secs(3);
/// One silent request can use up a whole budget.
const MIN_RETRIES: usize = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(20);
/// A server that asks for more is not waited for. A request's signature lasts no longer.
const MAX_REQUESTED_PAUSE: Duration = Duration::from_secs(900);
const SECONDS_BETWEEN_NOTICES: i64 = 60;
const MAX_BUFFERED_BYTES: usize = 1 << 30;

/// What the requests to one store share.
#[derive(Debug)]
pub(super) struct RetryPolicy {
    /// The store, for notices.
    name: String,
    /// The user's `retries`. Without it, time is the limit.
    pub(super) limit: Option<usize>,
    has_answered: AtomicBool,
    /// In Unix seconds.
    last_notice: AtomicI64,
}

impl RetryPolicy {
    pub(super) fn new(name: &str, limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), limit, has_answered: false.into(), last_notice: 0.into() })
    }

    /// From now on, a server that cannot be reached is taken to be down.
    pub(super) fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
    }

    pub(super) fn attempts(&self) -> Attempts<'_> {
        Attempts { policy: self, began: Instant::now(), retries: 0, is_outage: false }
    }

    /// Many requests wait side by side, and one speaks for all.
    async fn announce(&self, cause: &str, pause: Duration) {
        let now = Utc::now().timestamp();
        let last = self.last_notice.load(Ordering::Relaxed);
        if now - last < SECONDS_BETWEEN_NOTICES
            || self.last_notice.compare_exchange(last, now, Ordering::Relaxed, Ordering::Relaxed).is_err()
        {
            return;
        }
        let end = match self.limit {
            Some(limit) => format!("{limit} retries"),
            None => format!("{} minutes", OUTAGE_BUDGET.as_secs() / 60),
        };
        let (name, seconds) = (&self.name, pause.as_secs_f64().ceil());
        let message =
            format!("{name} is not available ({cause}); waiting {seconds} s to ask again, and giving up after {end}");
        // The host may take its lock to show a warning, and must not be entered while it shuts down.
        let warn = move || {
            notice::warn(&message);
            Ok(())
        };
        let _ = aside(move || CancelToken::default().run(warn)).await;
    }
}

/// The failures of one request so far.
pub(super) struct Attempts<'a> {
    policy: &'a RetryPolicy,
    began: Instant,
    retries: usize,
    /// Whether the server itself has said that it is in trouble.
    is_outage: bool,
}

impl Attempts<'_> {
    /// `None` to give up. `jitter`, from 0 to 1, keeps many clients from coming back at the same moment.
    fn next_pause(&mut self, elapsed: Duration, requested: Option<Duration>, jitter: f64) -> Option<Duration> {
        let is_outage = self.is_outage || self.policy.has_answered.load(Ordering::Relaxed);
        let budget = if is_outage { OUTAGE_BUDGET } else { FIRST_CONTACT_BUDGET };
        let growing = (FIRST_PAUSE * (1_u32 << self.retries.min(16))).min(MAX_PAUSE).mul_f64(0.5 + jitter / 2.0);
        let may_retry = match self.policy.limit {
            Some(limit) => self.retries < limit,
            None if is_outage => elapsed < budget || self.retries < MIN_RETRIES,
            None => elapsed + growing < budget || self.retries < MIN_RETRIES,
        };
        self.retries += 1;
        let pause = growing.max(requested.unwrap_or_default());
        (may_retry && pause <= MAX_REQUESTED_PAUSE).then_some(pause)
    }

    /// Waits until the request should be sent again, and gives whether it should. Dropping the future ends the wait.
    pub(super) async fn pause(&mut self, cause: &str, requested: Option<Duration>) -> bool {
        let elapsed = self.began.elapsed();
        let jitter = RandomState::new().hash_one(elapsed) as f64 / u64::MAX as f64;
        let Some(pause) = self.next_pause(elapsed, requested, jitter) else { return false };
        let is_expected = self.policy.limit.is_some() || self.policy.has_answered.load(Ordering::Relaxed);
        let is_long = (is_expected || self.is_outage) && elapsed + pause >= FIRST_CONTACT_BUDGET;
        if is_long || requested.is_some_and(|requested| !requested.is_zero()) {
            self.policy.announce(cause, pause).await;
        }
        tokio::time::sleep(pause).await;
        true
    }
}

/// The longest wait that `Retry-After`, or a used-up quota in `RateLimit` such as `"api";r=0;t=55`, asks for.
fn requested_pause(headers: &HeaderMap, now: DateTime<Utc>) -> Option<Duration> {
    let values = |name: &'static str| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let until = |date: &str| Some((DateTime::parse_from_rfc2822(date).ok()?.timestamp() - now.timestamp()).max(0));
    let retry_after = values("retry-after").filter_map(|text| {
        text.trim().parse::<u64>().ok().or_else(|| until(text).map(|seconds: i64| seconds.unsigned_abs()))
    });
    let resets = values("ratelimit").flat_map(|quotas| quotas.split(',')).filter_map(|quota| {
        let field = |name: &str| {
            let mut fields = quota.split(';').filter_map(|field| field.split_once('='));
            fields.find(|(key, _)| key.trim() == name)?.1.trim().parse::<u64>().ok()
        };
        // The seconds that are left are rounded down.
        (field("r")? == 0).then_some(field("t")?.saturating_add(1))
    });
    retry_after.chain(resets).max().map(Duration::from_secs)
}

pub(super) fn is_transient_status(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 506..)
}

fn is_transient_error(error: &HttpError) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(error), |&cause| cause.source());
    let of_network = causes.find_map(|cause| cause.downcast_ref::<reqwest::Error>());
    error.kind() == HttpErrorKind::Timeout
        || of_network.is_some_and(|cause| !cause.is_builder() && !cause.is_redirect())
}

/// An HTTP client that follows a [`RetryPolicy`]. Our writes replace or remove, so they too are safe to repeat.
#[derive(Debug)]
pub(super) struct RetryingClient {
    pub(super) inner: HttpClient,
    pub(super) policy: Arc<RetryPolicy>,
    /// Whether each body is read here, so that one which breaks off is asked for again.
    pub(super) buffers: bool,
}

impl RetryingClient {
    async fn send_once(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_post = request.method() == Method::POST;
        let response = self.inner.execute(request).await?;
        if !(self.buffers || is_post) || !response.status().is_success() {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let (mut parts, mut whole) = (body.bytes_stream(), Vec::<u8>::new());
        while let Some(part) = parts.try_next().await? {
            if whole.len() + part.len() > MAX_BUFFERED_BYTES {
                return Err(HttpError::new(HttpErrorKind::Decode, std::io::Error::other("the answer is over 1 GiB")));
            }
            whole.extend_from_slice(&part);
        }
        // S3 sends the status of a long POST before it knows the outcome.
        let codes = ["<Code>InternalError<", "<Code>SlowDown<", "<Code>ServiceUnavailable<"];
        if is_post && codes.iter().any(|code| memchr::memmem::find(&whole, code.as_bytes()).is_some()) {
            head.status = StatusCode::INTERNAL_SERVER_ERROR;
        }
        Ok(HttpResponse::from_parts(head, whole.into()))
    }
}

#[async_trait]
impl HttpService for RetryingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut attempts = self.policy.attempts();
        loop {
            let outcome = self.send_once(request.clone()).await;
            let (cause, requested) = match &outcome {
                Ok(response) if is_transient_status(response.status()) => {
                    // Outside a cloud, it is a proxy that answers for the instance's address.
                    attempts.is_outage = !asks_instance(&request.uri().to_string());
                    (format!("HTTP {}", response.status().as_u16()), requested_pause(response.headers(), Utc::now()))
                }
                Err(error) if is_transient_error(error) => (innermost(error), None),
                _ => return outcome,
            };
            if !attempts.pause(&cause, requested).await {
                return outcome;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a request is sent again, if each try fails after `takes` seconds.
    fn schedule(mut attempts: Attempts<'_>, takes: u64, requested: Option<u64>, jitter: f64) -> Vec<f64> {
        let (mut elapsed, mut times) = (Duration::from_secs(takes), Vec::new());
        while let Some(pause) = attempts.next_pause(elapsed, requested.map(Duration::from_secs), jitter) {
            times.push((elapsed + pause).as_secs_f64());
            elapsed += pause + Duration::from_secs(takes);
        }
        times
    }

    fn answered(limit: Option<usize>) -> Arc<RetryPolicy> {
        let policy = RetryPolicy::new("store", limit);
        policy.note_answer();
        policy
    }

    #[test]
    fn a_five_minute_outage_is_outlasted_with_few_requests() {
        for (takes, jitter) in [(0, 0.0), (0, 1.0), (30, 0.5), (240, 0.5)] {
            let times = schedule(answered(None).attempts(), takes, None, jitter);
            assert!((300.0..600.0).contains(times.last().unwrap()) && times.len() < 50, "{times:?}");
        }
    }

    #[test]
    fn a_quota_is_waited_for_even_at_first_contact() {
        let policy = RetryPolicy::new("store", None);
        let refused = || Attempts { is_outage: true, ..policy.attempts() };
        assert_eq!(schedule(refused(), 0, Some(301), 0.5), [301.0, 602.0]);
        assert!(schedule(refused(), 0, Some(86_400), 0.5).is_empty());
    }

    #[test]
    fn a_server_that_never_answered_is_given_up_soon() {
        let policy = RetryPolicy::new("store", None);
        assert!((1.0..3.0).contains(schedule(policy.attempts(), 0, None, 1.0).last().unwrap()));
        assert_eq!(schedule(policy.attempts(), 30, None, 1.0).len(), MIN_RETRIES);
    }

    #[test]
    fn stated_retries_are_exact() {
        for limit in [0, 1, 100] {
            assert_eq!(schedule(answered(Some(limit)).attempts(), 0, Some(60), 0.5).len(), limit);
            assert_eq!(schedule(RetryPolicy::new("store", Some(limit)).attempts(), 0, None, 0.5).len(), limit);
        }
    }

    #[test]
    fn the_headers_that_ask_for_a_pause() {
        let now = DateTime::parse_from_rfc3339("2020-09-01T00:00:00Z").unwrap().to_utc();
        for (name, value, expected) in [
            ("retry-after", "120", Some(120)),
            ("retry-after", "Tue, 01 Sep 2020 00:01:30 GMT", Some(90)),
            ("retry-after", "Mon, 31 Aug 2020 00:00:00 GMT", Some(0)),
            ("retry-after", "-1", None),
            ("ratelimit", r#""api";r=0;t=55"#, Some(56)),
            ("ratelimit", r#""day"; r=7; t=8000, "resolvers"; r = 0; t = 9"#, Some(10)),
            ("ratelimit", r#""api";r=499;t=55"#, None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(name, http::HeaderValue::from_static(value));
            assert_eq!(requested_pause(&headers, now), expected.map(Duration::from_secs), "{value}");
        }
    }
}
