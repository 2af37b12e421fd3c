//! What a gateway, and then Nomad, add to the time until a launch is answered.

use anyhow::Result;

use super::{
    caller::{Caller, Reply},
    stack::Stack,
};

const ROUNDS: usize = 15;

/// The three ways take turns, so that a busy machine slows each alike. Each call makes a new connection.
pub fn measure(stack: &Stack, caller: &Caller) -> Result<()> {
    let body = caller.script("true").to_string();
    let socket = || {
        let mut curl = stack.command("setpriv");
        curl.args([
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "curl",
            "-s",
            "-H",
            "Pinfold-Tenant: acme",
        ]);
        curl.args(["--unix-socket", "node1/pinfold.sock", "http://pinfold/api/runs"]);
        curl
    };
    let gateway = || {
        let mut curl = stack.command("curl");
        curl.args([
            "-s",
            "-H",
            "Pinfold-Tenant: acme",
            "--cacert",
            "ca.pem",
            "--cert",
            "front.pem",
            "--key",
            "front.key",
        ]);
        curl.args(["--resolve", "node.pinfold:7443:10.77.0.11", "https://node.pinfold:7443/api/runs"]);
        curl
    };
    let mut times: [Vec<f64>; 3] = Default::default();
    for _ in 0..ROUNDS {
        for (times, mut curl) in times.iter_mut().zip([socket(), gateway(), caller.curl(0, "/api/runs")]) {
            let run = Reply::of(curl.args(["-d", &body]))?.expect(201)?;
            times.push(run.seconds * 1000.0);
            caller.ask(&format!("POST /api/runs/{}/wait", run.id()))?;
        }
        super::routes::until_no_reservations(stack)?;
    }
    let [socket, gateway, cluster] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("a launch, as the median of {ROUNDS}:");
    println!("  on the socket      {socket:6.1} ms");
    println!("  through a gateway  {gateway:6.1} ms  {:5.2} times the socket", gateway / socket);
    println!("  through Nomad      {cluster:6.1} ms  {:5.2} times the socket", cluster / socket);
    Ok(())
}
