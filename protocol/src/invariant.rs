//! Conditions that only a bug in this process can make false.
//!
//! A state machine checks its invariants before a write, an effect or a commit leaves it, in every build. A broken one
//! ends the process, which then restarts from what it had stored. So whatever a client, a disk or a peer can cause is
//! an error to handle, and never an invariant.

use std::fmt::Debug;

/// Panics unless the condition holds, with the invariant's name and the value of each fact.
///
/// The name states what should be true. The facts are evaluated only if it is not.
///
/// ```
/// let (high_watermark, log_end) = (3, 7);
/// paceline_protocol::invariant!(high_watermark <= log_end, "the high watermark is in the log", high_watermark, log_end);
/// ```
#[macro_export]
macro_rules! invariant {
    ($condition:expr, $name:literal $(, $fact:expr)* $(,)?) => {
        if !$condition {
            $crate::invariant::broken($name, &[$((stringify!($fact), &$fact)),*]);
        }
    };
}

#[doc(hidden)]
#[cold]
#[track_caller]
#[expect(clippy::panic, reason = "going on could store or acknowledge something wrong")]
pub fn broken(name: &str, facts: &[(&str, &dyn Debug)]) -> ! {
    let facts: String = facts.iter().map(|(fact, value)| format!("; {fact} = {value:?}")).collect();
    panic!("broken invariant: {name}{facts}")
}

/// Makes a panic on any thread end the process, as it does in a release build. Otherwise a debug build would lose one
/// task, and the others would go on with the state that it left.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
