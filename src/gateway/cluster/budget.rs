//! Refuses a launch once a tenant has spent its daily budget on all nodes together. Each daemon sees only its own part.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use hyper::Method;
use parking_lot::Mutex;

use super::{merge, nodes::Nodes};
use crate::gateway::{error::GatewayError, tenant::TenantName};

/// How long a sum is used before the nodes are asked again.
const SUM_AGE: Duration = Duration::from_secs(10);

/// For each tenant, when the nodes were last asked, and what it had used up by then.
#[derive(Default)]
pub struct Budgets(Mutex<HashMap<TenantName, (Instant, Option<String>)>>);

impl Budgets {
    pub async fn check(&self, nodes: &Nodes, tenant: &TenantName) -> Result<(), GatewayError> {
        let known = self.0.lock().get(tenant).filter(|(at, _)| at.elapsed() < SUM_AGE).cloned();
        let used_up = match known {
            Some((_, used_up)) => used_up,
            None => {
                let used_up = used_up(nodes, tenant).await?;
                self.0.lock().insert(tenant.clone(), (Instant::now(), used_up.clone()));
                used_up
            }
        };
        used_up.map_or(Ok(()), |sentence| Err(GatewayError::too_many("over_budget", sentence)))
    }
}

/// A node that does not answer is left out, or one dead node would stop every launch.
async fn used_up(nodes: &Nodes, tenant: &TenantName) -> Result<Option<String>, GatewayError> {
    let answers = nodes.ask_all(tenant, Method::GET, |_| "/api/usage?within=1s".into()).await?;
    let report = merge::usage(answers.values.into_iter().map(|(_, report)| report).collect());
    let report =
        report.map_err(|cause| GatewayError::unreachable("node_unreachable", "the nodes' usage", cause))?;
    let of_tenant = report.budgets.iter().filter(|daily| daily.table.starts_with("tenants."));
    let spent = of_tenant.filter_map(|daily| daily.budget.reached(daily.spent, 1.0)).next();
    Ok(spent.map(|spent| {
        format!("this tenant has spent {spent} today, on all nodes together; wait for midnight UTC, or raise its budget")
    }))
}
