# A GPU head for the learner, and up to 100 spot workers, on Google Cloud. Needs troupe's gcp extra.
#
# CHANGE_ME_PROJECT: your project's id. Make it a network that admits SSH from you alone, and the
# nodes to each other. The default network opens SSH to the world.
#   gcloud compute networks create troupe --subnet-mode custom
#   gcloud compute networks subnets create troupe --network troupe --region us-central1 --range 10.60.0.0/16
#   gcloud compute firewall-rules create troupe-ssh --network troupe --allow tcp:22 --source-ranges YOUR_ADDRESS/32
#   gcloud compute firewall-rules create troupe-nodes --network troupe --allow all --source-ranges 10.60.0.0/16
# CHANGE_ME_GPU_FAMILY: an Ubuntu with a recent NVIDIA driver.
#   gcloud compute images list --project ubuntu-os-accelerator-images --no-standard-images
#
# The 100 workers need a quota of 1,600 spot CPUs, and the head one L4 GPU. Ray gives the head's
# service account the rights to manage all of the project's VMs and storage objects.
cluster_name: troupe
auth_mode: token
max_workers: 104
upscaling_speed: 10
idle_timeout_minutes: 3

provider:
  type: gcp
  project_id: CHANGE_ME_PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false # Terminate them; a stopped node's disk is still billed.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 1} # Its cores are for the learner and the replay.
    node_config: &with_gpu
      machineType: g2-standard-16
      scheduling: {onHostMaintenance: TERMINATE}
      networkInterfaces: &network
        - subnetwork: regions/us-central1/subnetworks/troupe
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
      disks:
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 200
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/CHANGE_ME_GPU_FAMILY
  actors:
    min_workers: 0
    max_workers: 100
    # Ray does not look up the memory here. This is the VM's, in bytes, less Ray's own 30%.
    resources: {CPU: 16, memory: 48000000000}
    node_config:
      machineType: t2d-standard-16
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE}
      networkInterfaces: *network
      disks: &disk
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 40
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  learners: # On demand. For several learners, raise both max_workers by learner.count - 1.
    max_workers: 0
    resources: {CPU: 4, GPU: 1, memory: 11000000000}
    node_config: {<<: *with_gpu, machineType: g2-standard-4}
  replay: # On demand, and started only for an experiment with replay.resources: {replay: 1}
    min_workers: 0
    max_workers: 4
    resources: {CPU: 0, replay: 1}
    node_config:
      machineType: n2d-highmem-4
      networkInterfaces: *network
      disks: *disk

# Large assets: {~/assets: ./assets} copies a folder from here to every node.
file_mounts: {}

# All of these are written out, since Ray's defaults install a nightly build and open the dashboard.
initialization_commands: []
setup_commands: []
head_setup_commands:
  - bash ~/.troupe/bundle/troupe/deploy/node.sh setup head
worker_setup_commands:
  - bash ~/.troupe/bundle/troupe/deploy/node.sh setup
head_start_ray_commands:
  - bash ~/.troupe/bundle/troupe/deploy/node.sh head --autoscaling-config=$HOME/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - bash ~/.troupe/bundle/troupe/deploy/node.sh worker
