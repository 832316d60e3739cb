levels: [zone, rack]
allocation_ratios: {VCPU: 4}

flavors:
  m1.large: {vcpus: 4, ram: 8192, disk: 80}
  g1.small: {vcpus: 2, ram: 4096, extra_specs: {'resources:VGPU': 1}}
images:
  cirros: {hw_architecture: x86_64}
volume_types:
  fast: {tier: ssd}

hosts:
  - name: h1
    zone: az1
    rack: r1
    power: a
    inventory:
      VCPU: 64
      MEMORY_MB:
        {total: 524288, allocation_ratio: 1.5, reserved: 4096, max_unit: 262144}
      DISK_GB: 2000
    used: {VCPU: 12, MEMORY_MB: 24576}
    traits: [HW_CPU_X86_AVX2]
    metadata: {gpu: a100, tier: [gold, silver]}
    capabilities: {cpu_info: {vendor: AMD}}
    providers:
      - {name: gpu0, inventory: {VGPU: 4}, traits: [CUSTOM_A100]}
      - {name: gpu1, inventory: {VGPU: 4}, used: {VGPU: 1}}
  - name: h2
    rack: r2
    disabled: true
    inventory: {VCPU: 16, MEMORY_MB: 32768}

volume_backends:
  - {name: ceph, zone: az1, capacity_gb: 10000, used_gb: 2500}
  - {name: h1@lvm, host: h1, capacity_gb: 500, capabilities: {tier: ssd}}

links:
  rack: 40000
  zone: {az1: 10000}
