//! The text that both clients cut their values from.

/// Larger than any batch, so that a compressor never sees a value twice.
const BYTES: usize = 8 << 20;

/// Events in JSON, which compress as an application's do. Random bytes would not, and a constant would vanish.
pub fn events() -> String {
    const ACTIONS: [&str; 5] = ["view", "search", "add_to_cart", "checkout", "sign_in"];
    let (mut random, mut text) = (fastrand::Rng::with_seed(0), String::new());
    let mut time_ms = 1_700_000_000_000_u64;
    while text.len() < BYTES {
        time_ms += random.u64(..50);
        text += &format!(
            r#"{{"time":{time_ms},"user":{},"session":"{:016x}","action":"{}","path":"/products/{}","duration_ms":{}}}"#,
            random.u32(..1_000_000),
            random.u64(..),
            ACTIONS[random.usize(..ACTIONS.len())],
            random.u32(..10_000),
            random.u32(..500),
        );
    }
    text
}
