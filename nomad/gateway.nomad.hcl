# The cluster's gateways, on Nomad clients of the default pool. Each of those hosts has the files below in `directory`.
# The job holds no secret: a gateway calls Nomad with the identity of its task.

variable "count" {
  default = 2
}

variable "program" {
  default = "/usr/bin/pinfold"
}

variable "directory" {
  default = "/etc/pinfold/gateway"
}

variable "options" {
  description = "More flags of `pinfold gateway`"
  type        = list(string)
  default     = []
}

job "pinfold-gateway" {
  group "gateway" {
    count = var.count

    network {
      port "api" {
        static = 7443
      }
    }

    restart {
      attempts = 10
      delay    = "1s"
      interval = "1m"
      mode     = "delay"
    }

    task "gateway" {
      driver = "raw_exec"

      identity {
        env = true
      }

      config {
        command = var.program
        args = concat([
          "gateway",
          "--listen", "0.0.0.0:7443",
          "--cert", "${var.directory}/cert.pem",
          "--key", "${var.directory}/key.pem",
          "--nomad", "http://127.0.0.1:4646",
          "--node-ca", "${var.directory}/node-ca.pem",
          "--node-cert", "${var.directory}/front.pem",
          "--node-key", "${var.directory}/front.key",
        ], var.options)
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
