heat_template_version: 2013-05-23

description: >
  A template for stock Heat. With server-group-env.yaml it is placed jointly,
  with no edit.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}

resources:
  apart:
    type: OS::Nova::ServerGroup
    properties:
      policies: [anti-affinity]
  servers:
    type: OS::Heat::ResourceGroup
    properties:
      count: 3
      resource_def:
        type: OS::Nova::Server
        properties:
          flavor: m1.small
          image: {get_param: image}
          networks: [{network: {get_param: network}}]
          scheduler_hints: {group: {get_resource: apart}}
