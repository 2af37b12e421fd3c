# The ACL policy of the cluster's gateways. They can read the tokens' digests, but cannot add a token.

namespace "pinfold" {
  capabilities = ["list-jobs", "read-job", "submit-job"]

  variables {
    path "pinfold/tokens/*" {
      capabilities = ["list", "read"]
    }

    path "pinfold/launches/*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}

node {
  policy = "read"
}
