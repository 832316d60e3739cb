heat_template_version: 2018-08-31

description: >
  Web servers balanced over the zones, application servers on different hosts,
  and a database whose three members are in three racks.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}
  db_count: {type: number, default: 3}

resources:
  web_tier:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [{get_resource: web}]
  web_over_zones:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: web_tier}, type: spread, level: zone}
  web_apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: web_tier}, type: anti-affinity, soft: true}
  web:
    type: OS::Heat::ResourceGroup
    properties:
      count: 4
      resource_def:
        type: OS::Nova::Server
        properties:
          flavor: m1.small
          image: {get_param: image}
          networks: [{network: {get_param: network}}]

  app_tier:
    type: OS::Scheduler::ResourceGroup
  app_apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: app_tier}, type: anti-affinity}
  app:
    type: OS::Heat::ResourceGroup
    properties:
      count: 2
      resource_def:
        type: OS::Nova::Server
        properties:
          flavor: m1.medium
          image: {get_param: image}
          networks: [{network: {get_param: network}}]
          resource_group: {get_resource: app_tier}

  db_tier:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [db]
  db_apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: db_tier}, type: anti-affinity, level: rack}
  db:
    type: OS::Heat::ResourceGroup
    properties:
      count: {get_param: db_count}
      resource_def:
        type: OS::Nova::Server
        properties:
          flavor: m1.large
          image: {get_param: image}
          networks: [{network: {get_param: network}}]

outputs:
  database:
    description: Where the database's members are.
    value: {get_attr: [db_tier, placements]}
