# Each of the two regions. See tests/fixtures/sandbox_cloud.yaml.
levels: [zone, rack]
cross_levels: [power]

flavors:
  c1: {vcpus: 1, ram: 512, disk: 1}
  m1.medium: {vcpus: 2, ram: 4096, disk: 40}

x-size: &size {VCPU: 32, MEMORY_MB: 131072, DISK_GB: 2000}

hosts:
  - {name: secret-host-01, zone: az1, inventory: *size}
  - {name: secret-host-02, zone: az1, inventory: *size}

volume_backends:
  - {name: secret-store-1, zone: az1, capacity_gb: 1000}
