heat_template_version: 2018-08-31

description: A group that stays balanced over the zones as signals scale it.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}

resources:
  group:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [{get_resource: web}]
  over_zones:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: group}, type: spread, level: zone}
  web:
    type: OS::Heat::AutoScalingGroup
    properties:
      min_size: 3
      max_size: 12
      resource:
        type: OS::Nova::Server
        properties:
          flavor: m1.small
          image: {get_param: image}
          networks: [{network: {get_param: network}}]
  grow:
    type: OS::Heat::ScalingPolicy
    properties:
      auto_scaling_group_id: {get_resource: web}
      adjustment_type: change_in_capacity
      scaling_adjustment: 4
  shrink:
    type: OS::Heat::ScalingPolicy
    properties:
      auto_scaling_group_id: {get_resource: web}
      adjustment_type: change_in_capacity
      scaling_adjustment: -3
