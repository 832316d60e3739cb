heat_template_version: 2018-08-31

description: >
  Rack-aware Kafka brokers. Each has a rack of its own, stays in it, and has a
  port on the subnet of its zone.

parameters:
  image: {type: string, default: cirros}
  flavor: {type: string, default: m1.medium}
  count: {type: number, default: 3}

resources:
  cluster:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [brokers/*/server]
      location_metadata: true
  over_zones:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: cluster}, type: spread, level: zone}
  one_per_rack:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: cluster}, type: anti-affinity, level: rack}
  pinned:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: cluster}, type: pin, level: rack}

  network:
    type: OS::Neutron::Net
  az1_subnet:
    type: OS::Neutron::Subnet
    properties: {network: {get_resource: network}, cidr: 192.168.1.0/24}
  az2_subnet:
    type: OS::Neutron::Subnet
    properties: {network: {get_resource: network}, cidr: 192.168.2.0/24}

  brokers:
    type: OS::Heat::ResourceGroup
    update_policy:
      rolling_update: {max_batch_size: 1}
    properties:
      count: {get_param: count}
      resource_def:
        type: parts/kafka-broker.yaml
        properties:
          path: brokers/%index%/server
          node_id: '%index%'
          placements: {get_attr: [cluster, placements]}
          network: {get_resource: network}
          subnets:
            az1: {get_resource: az1_subnet}
            az2: {get_resource: az2_subnet}
          image: {get_param: image}
          flavor: {get_param: flavor}

outputs:
  placements:
    value: {get_attr: [cluster, placements]}
