heat_template_version: 2018-08-31

description: >
  An active and a standby in different regions. The plan chooses the regions,
  and each region places its own servers.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}
  size: {type: number, default: 2}

resources:
  pair:
    type: OS::Scheduler::ResourceGroup
    properties: {members: [active, standby]}
  regions_apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: pair}, type: anti-affinity, level: region}
  active:
    type: OS::Heat::Stack
    properties:
      template: {get_file: parts/region-site.yaml}
      parameters:
        image: {get_param: image}
        network: {get_param: network}
        size: {get_param: size}
  standby:
    type: OS::Heat::Stack
    properties:
      template: {get_file: parts/region-site.yaml}
      parameters:
        image: {get_param: image}
        network: {get_param: network}
        size: {get_param: size}
        primary: {get_attr: [active, outputs, address]}

outputs:
  regions:
    value: {get_attr: [pair, placements]}
