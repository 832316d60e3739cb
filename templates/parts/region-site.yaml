heat_template_version: 2018-08-31

description: One site of two-regions.yaml, on different hosts of its region.

parameters:
  image: {type: string}
  network: {type: string}
  size: {type: number}
  primary:
    description: The address from which a standby replicates.
    type: string
    default: none

resources:
  group:
    type: OS::Scheduler::ResourceGroup
    properties: {members: ['*']}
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
          metadata: {primary: {get_param: primary}}

outputs:
  address:
    value: {get_attr: [node, resource.0.first_address]}
