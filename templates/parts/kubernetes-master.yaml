heat_template_version: 2018-08-31

description: >
  One master of kubernetes.yaml. Its address and its etcd volume outlive a
  replacement of the server.

parameters:
  image: {type: string}
  network: {type: string}
  user_data: {type: string}

resources:
  port:
    type: OS::Neutron::Port
    properties: {network: {get_param: network}}
  etcd:
    type: OS::Cinder::Volume
    properties: {size: 10}
  server:
    type: OS::Nova::Server
    properties:
      flavor: m1.medium
      image: {get_param: image}
      networks: [{port: {get_resource: port}}]
      user_data_format: RAW
      user_data: {get_param: user_data}
  attachment:
    type: OS::Cinder::VolumeAttachment
    properties: {instance_uuid: {get_resource: server}, volume_id: {get_resource: etcd}}
