//! The Lua scripts. Each step of the protocol is one script, hence atomic.

use std::sync::LazyLock;

use super::request::Request;

pub struct Script {
    pub source: &'static str,
    pub digest: String,
}

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)+) => {
        $(pub static $name: LazyLock<Script> = LazyLock::new(|| {
            let source = concat!($(include_str!(concat!("lua/", $file, ".lua"))),+);
            Script { source, digest: redis::Script::new(source).get_hash().to_owned() }
        });)+

        #[cfg(test)]
        pub fn sources() -> impl Iterator<Item = &'static str> {
            [$($name.source),+].into_iter()
        }
    };
}

scripts! {
    READ = "describe" "read" "record" "claim_list" "claim_vacant";
    WRITE = "record" "write";
    REMOVE = "record" "remove";
    CLAIM = "describe" "record" "claim_list" "claim";
    RENEW = "record" "claim_list" "renew";
    FILL = "record" "claim_list" "fill";
    CLEAR = "record" "claim_list" "clear";
    RELEASE = "record" "claim_list" "release";
    TIME_LEFT = "record" "claim_list" "time_left";
    TAG = "tag";
    MARK = "mark";
    LOG = "log";
    LOGGED_SINCE = "logged_since";
    CLOCK = "clock";
}

impl Script {
    pub fn on<'a>(&'static self, keys: impl IntoIterator<Item = &'a str>) -> Request<'a> {
        Request::script(self, keys)
    }
}
