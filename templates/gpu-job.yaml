heat_template_version: 2018-08-31

description: Four GPU workers that start together, as close as they can be.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}
  flavor: {type: string, default: gpu, description: A flavor with a GPU.}

resources:
  group:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [servers]
  policy:
    type: OS::Scheduler::Policy
    properties:
      group: {get_resource: group}
      type: traffic
      bandwidth: 10000
  servers:
    type: OS::Heat::ResourceGroup
    properties:
      count: 4
      resource_def:
        type: OS::Nova::Server
        properties:
          flavor: {get_param: flavor}
          image: {get_param: image}
          networks: [{network: {get_param: network}}]
