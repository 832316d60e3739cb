# The sandbox's default cloud: 12 hosts in 4 racks and 2 zones.
levels: [zone, rack]

flavors:
  m1.tiny: {vcpus: 1, ram: 512, disk: 1}
  m1.small: {vcpus: 1, ram: 2048, disk: 20}
  m1.medium: {vcpus: 2, ram: 4096, disk: 40}
  m1.large: {vcpus: 4, ram: 8192, disk: 80}
  m1.xlarge: {vcpus: 8, ram: 16384, disk: 160}

hosts:
  - name: r1-h1
    zone: az1
    rack: r1
    inventory: &size {VCPU: 32, MEMORY_MB: 131072, DISK_GB: 2000}
  - {name: r1-h2, zone: az1, rack: r1, inventory: *size}
  - {name: r1-h3, zone: az1, rack: r1, inventory: *size}
  - {name: r2-h1, zone: az1, rack: r2, inventory: *size}
  - {name: r2-h2, zone: az1, rack: r2, inventory: *size}
  - {name: r2-h3, zone: az1, rack: r2, inventory: *size}
  - {name: r3-h1, zone: az2, rack: r3, inventory: *size}
  - {name: r3-h2, zone: az2, rack: r3, inventory: *size}
  - {name: r3-h3, zone: az2, rack: r3, inventory: *size}
  - {name: r4-h1, zone: az2, rack: r4, inventory: *size}
  - {name: r4-h2, zone: az2, rack: r4, inventory: *size}
  - {name: r4-h3, zone: az2, rack: r4, inventory: *size}

volume_backends:
  - {name: r1-store, zone: az1, rack: r1, capacity_gb: 10000}
  - {name: r2-store, zone: az1, rack: r2, capacity_gb: 10000}
  - {name: r3-store, zone: az2, rack: r3, capacity_gb: 10000}
  - {name: r4-store, zone: az2, rack: r4, capacity_gb: 10000}
