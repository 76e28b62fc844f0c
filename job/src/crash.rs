//! Named places at which tests end the process, to show that a crash there loses nothing.

/// In a debug build, exits at once if `ROWPUMP_CRASH_AT` is `name`. A release build has none of this.
pub fn crash_point(name: &str) {
    const KILLED: i32 = 137;
    if cfg!(debug_assertions) && std::env::var_os("ROWPUMP_CRASH_AT").is_some_and(|wanted| wanted == name) {
        std::process::exit(KILLED);
    }
}
