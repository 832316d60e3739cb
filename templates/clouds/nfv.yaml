# A cloud for ../nfv.yaml. On h1, the huge pages and the virtual functions are
# on different NUMA nodes.
flavors:
  nfv:
    vcpus: 4
    ram: 4096
    disk: 10
    extra_specs:
      hw:cpu_policy: dedicated
      hw:mem_page_size: 1GB
      hw:pci_numa_affinity_policy: required

networks:
  data: {physical_network: physnet1}

hosts:
  - name: h1
    inventory: {PCPU: 32, MEMORY_MB: 65536, DISK_GB: 500}
    numa_nodes:
      - inventory: {PCPU: 16, MEMORY_MB: 32768}
        hugepages: {1GB: 16}
      - inventory: {PCPU: 16, MEMORY_MB: 32768}
        pci_devices: {'physnet:physnet1': 8}
  - name: h2
    inventory: &inventory {PCPU: 16, MEMORY_MB: 32768, DISK_GB: 500}
    numa_nodes: &nodes
      - inventory: {PCPU: 8, MEMORY_MB: 16384}
        hugepages: {1GB: 8}
      - inventory: {PCPU: 8, MEMORY_MB: 16384}
        hugepages: {1GB: 8}
        pci_devices: {'physnet:physnet1': 8}
  - {name: h3, inventory: *inventory, numa_nodes: *nodes}
