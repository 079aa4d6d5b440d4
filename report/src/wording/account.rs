//! Where the time goes, in one line.

use rankscope_analysis::{Account, AccountKind};

use crate::words::percent;

/// `useful 58% · waiting 37%`, of the time after start-up. `None` if there is no such time.
pub fn line(account: &Account) -> Option<String> {
    let mut kinds: Vec<AccountKind> =
        AccountKind::ALL.into_iter().filter(|&kind| account.judged_share(kind) >= 0.005).collect();
    kinds.sort_by(|a, b| account[*b].total_cmp(&account[*a]));
    let entries = kinds.iter().map(|&kind| format!("{} {}", name(kind), percent(account.judged_share(kind))));
    (!kinds.is_empty()).then(|| Vec::from_iter(entries).join(" · "))
}

/// An entry's name for people.
pub fn name(kind: AccountKind) -> &'static str {
    match kind {
        AccountKind::Useful => "useful",
        AccountKind::Waiting => "waiting",
        AccountKind::ByDesign => "idle by design",
        AccountKind::Transfer => "transfer",
        AccountKind::FileIo => "files",
        AccountKind::NoCore => "no core",
        AccountKind::IdleThreads => "idle threads",
        AccountKind::Paused => "paused",
        AccountKind::Startup => "start-up",
        AccountKind::Unexplained => "unexplained",
        AccountKind::NotRecorded => "not recorded",
    }
}
