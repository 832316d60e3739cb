heat_template_version: 2018-08-31

description: >
  A server with two copies of its data on different Cinder backends. The
  volumes go to the server's zone without being asked.

parameters:
  image: {type: string, default: cirros}
  network: {type: string, default: private}

resources:
  copies:
    type: OS::Scheduler::ResourceGroup
  copies_apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: copies}, type: anti-affinity}
  copy1:
    type: OS::Cinder::Volume
    properties: {size: 10, resource_group: {get_resource: copies}}
  copy2:
    type: OS::Cinder::Volume
    properties: {size: 10, resource_group: {get_resource: copies}}

  storage_path:
    type: OS::Scheduler::ResourceGroup
    properties:
      members: [server, copy1]
  near_storage:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: storage_path}, type: traffic, bandwidth: 1000}

  server:
    type: OS::Nova::Server
    properties:
      flavor: m1.small
      image: {get_param: image}
      networks: [{network: {get_param: network}}]
  attach1:
    type: OS::Cinder::VolumeAttachment
    properties: {instance_uuid: {get_resource: server}, volume_id: {get_resource: copy1}}
  attach2:
    type: OS::Cinder::VolumeAttachment
    properties: {instance_uuid: {get_resource: server}, volume_id: {get_resource: copy2}}
