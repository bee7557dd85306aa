# A starting point for a broker that serves one cluster. Paths are relative to
# this file, and docs/configuration.md has every key.
listen: ":8443"
adminListen: ":9090"
tls: {certFile: tls.crt, keyFile: tls.key}
store: broker.db # Put it on a volume that outlives the process.

accounts:
  - id: "222222222222"
    roleArn: arn:aws:iam::222222222222:role/tgbroker
    externalIdFile: external-id

identities:
  oidc:
    - name: blue
      issuer: https://oidc.eks.us-east-1.amazonaws.com/id/EXAMPLE
      audience: tgbroker
      cidrs: [10.50.0.0/16] # The cluster's pod addresses.

grants:
  - name: shop
    callers: ["blue:system:serviceaccount:shop:*"]
    actions: [register, list]
    targetGroups: ["arn:aws:elasticloadbalancing:*:222222222222:targetgroup/shop-*/*"]
    ports: [8080]
