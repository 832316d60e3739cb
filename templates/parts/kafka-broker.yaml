heat_template_version: 2018-08-31

description: One broker of kafka.yaml, with its port and its log volume.

parameters:
  path: {type: string, description: The key of this server in placements.}
  node_id: {type: string}
  placements: {type: json}
  network: {type: string}
  subnets: {type: json, description: The subnet of each zone.}
  image: {type: string}
  flavor: {type: string}

resources:
  port:
    type: OS::Neutron::Port
    properties:
      network: {get_param: network}
      fixed_ips:
        - subnet:
            get_param:
              - subnets
              - get_param: [placements, {get_param: path}, zone]
  server:
    type: OS::Nova::Server
    properties:
      flavor: {get_param: flavor}
      image: {get_param: image}
      networks: [{port: {get_resource: port}}]
      config_drive: true
      user_data_format: RAW
      user_data:
        str_replace:
          params: {NODE_ID: {get_param: node_id}}
          template: |
            #!/bin/sh
            mount -o ro /dev/disk/by-label/config-2 /mnt
            rack=$(jq -r '.meta["placement:rack"]' \
                /mnt/openstack/latest/meta_data.json)
            printf 'node.id=NODE_ID\nbroker.rack=%s\n' "$rack" \
                >> /etc/kafka/server.properties
  log:
    type: OS::Cinder::Volume
    properties: {size: 10}
  attachment:
    type: OS::Cinder::VolumeAttachment
    properties:
      instance_uuid: {get_resource: server}
      volume_id: {get_resource: log}
