//! A job's text and parameters are stored and shown, so a password has no place in them.

use super::JobText;
use crate::{Place, Problem};

const ADVICE: &str =
    "holds a password, which would be stored with the job; workers take S3 keys from their `AWS_…` variables";

/// The problem's place is that of the whole file, so that no excerpt of the line is shown.
pub fn find(job: &JobText) -> Option<Problem> {
    let in_text = job.text.lines().position(has_password).map(|index| format!("a URL on line {}", index + 1));
    let in_params =
        || job.params.iter().find(|(_, value)| has_password(value)).map(|(name, _)| format!("`--param {name}`"));
    in_text.or_else(in_params).map(|culprit| Place::default().problem(format!("{culprit} {ADVICE}")))
}

fn has_password(text: &str) -> bool {
    text.split("://").skip(1).any(|url| {
        let authority = url.split(|character: char| character.is_whitespace() || "\"'".contains(character)).next();
        let user = authority.and_then(|authority| authority.rsplit_once('@')).map(|(user, _)| user);
        user.and_then(|user| user.split_once(':')).is_some_and(|(name, password)| {
            let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
            !name.contains('/') && !is_port && !password.starts_with("${")
        })
    })
}
