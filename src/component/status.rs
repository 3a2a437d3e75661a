//! Errors in the exact shapes that daprd recognises: one detail each, or it sees a plain failure.

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    store::StoreError,
    task::{ErrorKind, TaskError},
};

/// `subject` says what failed, and may name keys: it goes only to the caller.
pub(super) fn of_store(error: &StoreError, subject: &str) -> Status {
    let message = format!("{subject}: {error}");
    let about_etag = |code| {
        Status::with_error_details(
            code,
            &message,
            ErrorDetails::with_bad_request_violation("etag", &message),
        )
    };
    match error {
        StoreError::EtagMismatch => about_etag(Code::FailedPrecondition),
        StoreError::EtagInvalid => about_etag(Code::InvalidArgument),
        StoreError::Unavailable(_) => Status::unavailable(message),
        StoreError::Full(_) | StoreError::TooLarge(_) => Status::resource_exhausted(message),
        StoreError::Refused(_) => Status::failed_precondition(message),
    }
}

/// One status covers a whole batch. It is an etag conflict only if nothing worse happened.
pub(super) fn of_batch(failures: &[(String, StoreError)]) -> Result<(), Status> {
    const MOST_NAMED: usize = 8;
    let is_etag = |error: &_| matches!(error, StoreError::EtagMismatch | StoreError::EtagInvalid);
    let Some((_, error)) = failures.iter().find(|(_, error)| !is_etag(error)).or(failures.first())
    else {
        return Ok(());
    };
    let mut keys: Vec<_> = failures.iter().take(MOST_NAMED).map(|(key, _)| quoted(key)).collect();
    if failures.len() > MOST_NAMED {
        keys.push(format!("{} more", failures.len() - MOST_NAMED));
    }
    Err(of_store(error, &format!("cannot write {}", keys.join(", "))))
}

/// Shortened, because a status travels in headers, whose size is limited.
pub(super) fn quoted(key: &str) -> String {
    format!("'{key:.100}'")
}

/// Never `NotFound`: a failure must not look like a miss.
pub(super) fn of_task(error: TaskError) -> Status {
    let code = match error.kind {
        ErrorKind::BadRequest => Code::InvalidArgument,
        ErrorKind::TooLarge => Code::ResourceExhausted,
        ErrorKind::SourceFailed | ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::SourceTimedOut => Code::DeadlineExceeded,
        ErrorKind::Faulty
        | ErrorKind::NotFound
        | ErrorKind::Unauthorized
        | ErrorKind::WrongMethod => Code::FailedPrecondition,
    };
    Status::new(code, format!("{:.1500}", error.message))
}
