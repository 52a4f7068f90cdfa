//! One error type for the whole engine: a message that a user can act on.

use std::fmt;

/// What went wrong, in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<str>);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Out of line, so that each of the many call sites stays small.
    #[cold]
    #[inline(never)]
    pub fn new(message: fmt::Arguments) -> Error {
        Error(fmt::format(message).into())
    }

    /// Says where the error happened.
    #[cold]
    pub fn within(self, place: &dyn fmt::Display) -> Error {
        Error::new(format_args!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from a format string.
#[macro_export]
macro_rules! error {
    ($($message:tt)*) => { $crate::Error::new(format_args!($($message)*)) };
}

/// Returns an [`Error`].
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error!($($message)*)) };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => $crate::bail!($($message)*),
        }
    };
}
