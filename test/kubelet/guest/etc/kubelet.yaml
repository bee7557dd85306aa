apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDomain: cluster.local
clusterDNS: [10.0.2.2]
# The guest has no systemd, and no kernel modules for iptables.
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
# Only the tests' network namespace can reach the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# No image can be pulled again, so none may be collected, and no pod evicted for lack of disk.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 64Mi}
# Measuring each pod's disk use would take much of the emulated core.
localStorageCapacityIsolation: false
