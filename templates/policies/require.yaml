heat_template_version: 2018-08-31

description: Two servers on hosts with AVX2 and at least 64 GiB.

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
      type: require
      specs:
        trait:HW_CPU_X86_AVX2: required
        memory_mb: '>= 65536'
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
