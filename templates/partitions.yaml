heat_template_version: 2018-08-31

description: >
  Partitions, as Ceph or Hadoop use them: each stays in one rack, and no two
  share a rack.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}
  partitions: {type: number, default: 3}
  size: {type: number, default: 2}

resources:
  cluster:
    type: OS::Scheduler::ResourceGroup
  partitions_apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: cluster}, type: anti-affinity, level: rack}
  partition:
    type: OS::Heat::ResourceGroup
    properties:
      count: {get_param: partitions}
      resource_def:
        type: parts/partition.yaml
        properties:
          cluster: {get_resource: cluster}
          size: {get_param: size}
          image: {get_param: image}
          network: {get_param: network}

outputs:
  placements:
    value: {get_attr: [cluster, placements]}
