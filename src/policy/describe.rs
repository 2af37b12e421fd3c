//! A run's merged rules, written as one policy again for its record.

use std::num::NonZeroU16;

use crate::model::{
    Access, CheckpointPolicy, CredentialPolicy, EnvPolicy, FilePolicy, GitPolicy, Limit, LimitPolicy, Limits,
    NetworkPolicy, NetworkRules, Policy, PortMapping, Rule, Rules, SandboxPolicy, Scope, Spec,
};

/// It has the name of each of the run's variables under `env.pass`, and no value.
pub fn policy_of(spec: &Spec) -> Policy {
    let Rules { paths, protect, devices, toolchains: _, network, limits, require, nested, sign, checkpoint } =
        &spec.rules;
    let NetworkRules {
        mode,
        allow,
        ask,
        deny,
        hosts,
        forward,
        publish,
        host_ports,
        listen,
        sockets,
        credentials,
        meter,
    } = network;
    let Limits { quiet, busy, wall, grace, approval, memory, processes, cpu, output, repeats, tokens, cost } =
        *limits;
    let with =
        |access| paths.iter().filter(|rule| rule.access == access).map(|rule| rule.path.clone()).collect();
    let ports =
        |ports: &std::collections::BTreeSet<u16>| ports.iter().copied().filter_map(NonZeroU16::new).collect();
    let credentials = credentials.iter().map(|credential| {
        let Scope { hosts, allow, ask, push, delete } = credential.scope.clone();
        let env = Some(credential.env.clone());
        (credential.name.clone(), CredentialPolicy { env, hosts, allow: Some(allow), ask, push, delete })
    });
    Policy {
        extends: Vec::new(),
        files: FilePolicy {
            read: with(Access::Read),
            write: with(Access::Write),
            deny: with(Access::Deny),
            protect: values(protect),
            devices: values(devices),
        },
        network: NetworkPolicy {
            mode: Some(*mode),
            allow: values(allow),
            ask: values(ask),
            deny: values(deny),
            hosts: hosts.clone(),
            forward: ports(forward),
            publish: publish
                .iter()
                .filter(|port| !host_ports.contains_key(port))
                .filter_map(|port| NonZeroU16::new(*port))
                .collect(),
            publish_as: host_ports
                .iter()
                .filter_map(|(port, host_port)| {
                    Some(PortMapping { port: NonZeroU16::new(*port)?, host_port: *host_port })
                })
                .collect(),
            listen: Some(*listen),
            sockets: values(sockets),
            meter: values(meter),
        },
        env: EnvPolicy { pass: spec.variables.clone(), set: Default::default() },
        limits: LimitPolicy {
            quiet: Some(Limit(quiet)),
            busy: Some(Limit(busy)),
            wall: Some(Limit(wall)),
            grace: Some(grace),
            approval: Some(approval),
            memory: Some(Limit(memory)),
            processes: Some(Limit(processes)),
            cpu: Some(Limit(cpu)),
            output: Some(Limit(output)),
            repeats: Some(Limit(repeats)),
            tokens: Some(Limit(tokens)),
            cost: Some(Limit(cost)),
        },
        sandbox: SandboxPolicy { require: require.iter().copied().collect(), nested: Some(*nested) },
        credentials: credentials.collect(),
        git: GitPolicy { sign: Some(*sign) },
        checkpoint: CheckpointPolicy {
            skip: values(&checkpoint.skip),
            max_size: Some(Limit(checkpoint.max_size)),
        },
    }
}

fn values<T: Clone>(rules: &[Rule<T>]) -> Vec<T> {
    rules.iter().map(|rule| rule.value.clone()).collect()
}
