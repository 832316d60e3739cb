heat_template_version: 2018-08-31

description: >
  An active and a standby packet processor on different hosts, each with pinned
  CPUs, huge pages and an SR-IOV port on the NUMA node of its CPUs.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}
  data_network:
    type: string
    default: data
    description: A provider network to which virtual functions are connected.
  flavor:
    type: string
    default: nfv
    description: >
      A flavor with hw:cpu_policy=dedicated, hw:mem_page_size=1GB and
      hw:pci_numa_affinity_policy=required.

resources:
  pair:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [active, standby]
  apart:
    type: OS::Scheduler::Policy
    properties:
      group: {get_resource: pair}
      type: anti-affinity
  active_port:
    type: OS::Neutron::Port
    properties: &data_port
      network: {get_param: data_network}
      binding:vnic_type: direct
  standby_port:
    type: OS::Neutron::Port
    properties: *data_port
  active:
    type: OS::Nova::Server
    properties:
      flavor: {get_param: flavor}
      image: {get_param: image}
      networks:
        - network: {get_param: network}
        - port: {get_resource: active_port}
  standby:
    type: OS::Nova::Server
    properties:
      flavor: {get_param: flavor}
      image: {get_param: image}
      networks:
        - network: {get_param: network}
        - port: {get_resource: standby_port}
