# The part of a Nomad client's config that makes it a pinfold node. Run this agent as the user pinfold-gateway, with
# the group pinfold, and not as root: whoever may submit a job can run any program as the agent's user.

client {
  enabled   = true
  node_pool = "pinfold"

  # A run reserves 1,000 MHz for each CPU of its limit, so set this to 1,000 for each core that runs may use.
  # cpu_total_compute = 16000

  meta {
    pinfold_program = "/usr/bin/pinfold"
    pinfold_socket  = "/run/pinfold/pinfold.sock"
  }

  options {
    "driver.allowlist" = "raw_exec"
  }
}

# The cluster's gateways reach this node's gateway at this address.
advertise {
  http = "{{ GetPrivateIP }}"
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
