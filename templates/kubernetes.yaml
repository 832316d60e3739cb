heat_template_version: 2018-08-31

description: >
  The servers of a Kubernetes cluster: masters with etcd volumes and autoscaled
  workers, both spread over the zones. A new version replaces them one at a
  time. The image must start Kubernetes from /etc/kubernetes/node.env.

parameters:
  version: {type: string, default: '1.34'}
  image: {type: string, default: cirros}
  network: {type: string, default: private}

resources:
  cluster:
    type: OS::Scheduler::ResourceGroup
    properties: {location_metadata: true}

  control_plane:
    type: OS::Scheduler::ResourceGroup
    properties:
      resource_group: {get_resource: cluster}
      members: [{get_resource: masters}]
  masters_over_zones:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: control_plane}, type: spread, level: zone}
  masters_apart:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: control_plane}, type: anti-affinity}
  masters_pinned:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: control_plane}, type: pin, level: zone}
  masters:
    type: OS::Heat::ResourceGroup
    update_policy:
      rolling_update: {max_batch_size: 1}
    properties:
      count: 3
      resource_def:
        type: parts/kubernetes-master.yaml
        properties:
          image: {get_param: image}
          network: {get_param: network}
          user_data:
            str_replace:
              template: {get_file: parts/kubernetes-node.cfg}
              params: {$role: master, $version: {get_param: version}}

  worker_pool:
    type: OS::Scheduler::ResourceGroup
    properties:
      resource_group: {get_resource: cluster}
      members: [{get_resource: workers}]
  workers_over_zones:
    type: OS::Scheduler::Policy
    properties: {group: {get_resource: worker_pool}, type: spread, level: zone}
  workers:
    type: OS::Heat::AutoScalingGroup
    # A kubelet must not be newer than the API server.
    depends_on: masters
    properties:
      min_size: 2
      max_size: 12
      rolling_updates: {max_batch_size: 1, min_in_service: 1}
      resource:
        type: OS::Nova::Server
        properties:
          flavor: m1.medium
          image: {get_param: image}
          networks: [{network: {get_param: network}}]
          user_data_format: RAW
          user_data:
            str_replace:
              template: {get_file: parts/kubernetes-node.cfg}
              params: {$role: worker, $version: {get_param: version}}
  grow:
    type: OS::Heat::ScalingPolicy
    properties:
      auto_scaling_group_id: {get_resource: workers}
      adjustment_type: change_in_capacity
      scaling_adjustment: 1
  shrink:
    type: OS::Heat::ScalingPolicy
    properties:
      auto_scaling_group_id: {get_resource: workers}
      adjustment_type: change_in_capacity
      scaling_adjustment: -1

outputs:
  placements:
    value: {get_attr: [cluster, placements]}
