//! Reduces a run's resolved path rules to the few that a backend must act on. Pure.

use crate::model::{Access, Grant, Plan};

/// Keeps one rule a path, and of those only the ones that change the access that the path already has.
/// A directory between a writable grant and a narrower rule is granted again, which makes it a mount point:
/// otherwise the agent could rename it, and the next run would find nothing at the path to protect.
pub fn prune(mut rules: Vec<Grant>) -> Vec<Grant> {
    rules.sort_by(|a, b| a.path.cmp(&b.path).then(b.access.cmp(&a.access)));
    rules.dedup_by(|loser, winner| loser.path == winner.path);
    let mut plan = Plan::default();
    for rule in rules {
        let above = plan.rule_for(&rule.path).cloned();
        if above.as_ref().map_or(Access::Deny, |above| above.access) == rule.access {
            continue;
        }
        if let Some(above) = above.filter(|above| above.access == Access::Write) {
            let between: Vec<_> =
                rule.path.ancestors().skip(1).take_while(|path| *path != above.path).collect();
            plan.grants.extend(between.into_iter().rev().map(Grant::pinned_parent));
        }
        plan.grants.push(rule);
    }
    plan.grants
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Origin;

    fn pruned(rules: &str) -> String {
        let grant = |rule: &str| {
            let (access, path) = rule.split_once(':').unwrap();
            let access = serde_json::from_value(access.into()).unwrap();
            Grant { path: path.into(), access, is_dir: true, origin: Origin::Request }
        };
        let grants = prune(rules.split(' ').map(grant).collect());
        grants
            .iter()
            .map(|grant| format!("{}:{}", grant.access, grant.path.display()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn the_most_specific_rule_wins_and_deny_wins_a_tie() {
        let cases = [
            ("read:/a write:/a", "write:/a"),
            ("deny:/a write:/a read:/", "read:/ deny:/a"),
            ("read:/a/b read:/a read:/ab", "read:/a read:/ab"),
            ("deny:/elsewhere read:/a", "read:/a"),
            ("write:/a/b/c deny:/a/b read:/a", "read:/a deny:/a/b write:/a/b/c"),
            (
                "write:/a deny:/a/b/c/d read:/a/b/e",
                "write:/a write:/a/b write:/a/b/c deny:/a/b/c/d read:/a/b/e",
            ),
        ];
        for (rules, expected) in cases {
            assert_eq!(pruned(rules), expected, "{rules}");
        }
    }
}
