heat_template_version: 2018-08-31

description: Servers that stay in the racks in which they were first placed.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}

resources:
  group:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [servers]
  policy:
    type: OS::Scheduler::Policy
    properties:
      group: {get_resource: group}
      type: pin
      level: rack
  servers:
    type: OS::Heat::ResourceGroup
    properties:
      count: 2
      resource_def:
        type: OS::Nova::Server
        properties:
          flavor: m1.small
          image: {get_param: image}
          networks: [{network: {get_param: network}}]

outputs:
  satisfied:
    value: {get_attr: [policy, satisfied]}
