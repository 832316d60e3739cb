heat_template_version: 2018-08-31

description: One partition of partitions.yaml, on different hosts of one rack.

parameters:
  cluster: {type: string}
  size: {type: number}
  image: {type: string}
  network: {type: string}

resources:
  group:
    type: OS::Scheduler::ResourceGroup
    properties:
      resource_group: {get_param: cluster}
      members: ['*']
  one_rack:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: group}, type: affinity, level: rack}
  apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: group}, type: anti-affinity}
  node:
    type: OS::Heat::ResourceGroup
    properties:
      count: {get_param: size}
      resource_def:
        type: OS::Nova::Server
        properties:
          flavor: m1.medium
          image: {get_param: image}
          networks: [{network: {get_param: network}}]
