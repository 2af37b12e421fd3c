# The part of the config that every Nomad agent of a pinfold cluster needs, servers too.

acl {
  enabled = true
}

# A gateway calls the agent on its own host.
addresses {
  http = "127.0.0.1"
}

# Each launch that waits for a node holds a connection. Nomad's default is 100.
limits {
  http_max_conns_per_client = 0
}
