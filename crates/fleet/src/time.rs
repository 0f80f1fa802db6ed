//! Times on the command line.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};

/// A date, a time, `now`, or how long ago. A time without a zone is in UTC.
pub fn parse(text: &str) -> Result<DateTime<Utc>, String> {
    let text = text.trim();
    let plain = |format| NaiveDateTime::parse_from_str(&text.replace(' ', "T"), format).ok();
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN));
    let ago = || {
        let length = humantime::parse_duration(text.trim_start_matches("now-").trim_end_matches("ago").trim()).ok()?;
        Utc::now().checked_sub_signed(TimeDelta::from_std(length).ok()?)
    };
    let unzoned = || Some(plain("%FT%T%.f").or_else(|| plain("%FT%R")).or_else(day)?.and_utc());
    let now = || text.eq_ignore_ascii_case("now").then(Utc::now);
    let time = text.parse().ok().or_else(unzoned).or_else(ago).or_else(now);
    time.ok_or_else(|| "write a time as 2026-01-31 or 2026-01-31T12:00:00Z, or as how long ago: 90min, 7d".to_owned())
}
