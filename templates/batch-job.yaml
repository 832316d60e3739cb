heat_template_version: 2018-08-31

description: Workers that queue for capacity, start together, and end on time.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}
  flavor: {type: string, default: m1.small}
  lifetime: {type: string, default: short}

resources:
  group:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [servers]
  lease:
    type: OS::Scheduler::Policy
    properties:
      group: {get_resource: group}
      type: lease
      wait: 86400
      lifetime: {get_param: lifetime}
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

outputs:
  expires_at:
    value: {get_attr: [lease, expires_at]}
