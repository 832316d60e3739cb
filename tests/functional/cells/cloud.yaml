# A cloud of two cells. See tests/fixtures/sandbox_cloud.yaml.
levels: [zone, rack]
cross_levels: [power]

flavors:
  c1: {vcpus: 1, ram: 512, disk: 1}
  c2: {vcpus: 2, ram: 512, disk: 1}
  metal:
    vcpus: 1
    ram: 512
    disk: 1
    extra_specs:
      resources:CUSTOM_METAL: 1
      resources:VCPU: 0
      resources:MEMORY_MB: 0
      resources:DISK_GB: 0
      capabilities:boot_mode: uefi

x-size: &size {VCPU: 32, MEMORY_MB: 131072, DISK_GB: 2000}
x-node: &node
  host: secret-ironic
  cell: east
  inventory: {CUSTOM_METAL: 1}
  capabilities: {hypervisor_type: ironic, boot_mode: uefi}

hosts:
  - {name: secret-host-01, cell: east, zone: az1, inventory: *size}
  - {name: secret-host-02, cell: east, zone: az1, inventory: *size}
  - {name: secret-host-03, cell: east, zone: az1, inventory: *size}
  - {name: secret-host-04, cell: east, zone: az1, inventory: *size}
  - {name: secret-host-05, cell: east, zone: az1, inventory: *size}
  - {name: secret-host-06, cell: west, zone: az1, inventory: *size}
  - {name: secret-host-07, cell: west, zone: az1, inventory: *size}
  # Bare-metal nodes of one compute service.
  - {<<: *node, name: secret-node-1, traits: [CUSTOM_RACK_M1]}
  - {<<: *node, name: secret-node-2, traits: [CUSTOM_RACK_M1]}
  - {<<: *node, name: secret-node-3, traits: [CUSTOM_RACK_M2]}
  - {<<: *node, name: secret-node-4, traits: [CUSTOM_RACK_M2]}

volume_backends:
  - {name: secret-store-1, zone: az1, capacity_gb: 1000}
