# A GPU head for the learner, and up to 100 spot workers, on AWS. Needs troupe's aws extra.
#
# CHANGE_ME_GROUP: a security group that admits SSH from you alone, and the nodes to each other.
# Without one, Ray opens SSH to the world.
#   group=$(aws ec2 create-security-group --group-name troupe --description troupe --query GroupId --output text)
#   aws ec2 authorize-security-group-ingress --group-id $group --protocol tcp --port 22 --cidr YOUR_ADDRESS/32
#   aws ec2 authorize-security-group-ingress --group-id $group --protocol all --source-group $group
# CHANGE_ME_GPU_IMAGE, CHANGE_ME_IMAGE: the region's Ubuntu, with and without NVIDIA's driver.
#   aws ssm get-parameters --query 'Parameters[].[Name,Value]' --names \
#     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id \
#     /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
#
# The 100 workers need a quota of 1,600 vCPUs for standard spot instances, and the head 16 for G
# instances. A new account has far less. Ray gives the head full rights to EC2 and S3; for fewer,
# name an IamInstanceProfile of your own in its node_config.
cluster_name: troupe
auth_mode: token
max_workers: 104
upscaling_speed: 10
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # Just one, since traffic between zones is billed.
  cache_stopped_nodes: false # Terminate them; a stopped node's disk is still billed.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 1} # Its cores are for the learner and the replay.
    node_config:
      InstanceType: g6.4xlarge
      ImageId: &gpu_image CHANGE_ME_GPU_IMAGE
      SecurityGroupIds: &groups [CHANGE_ME_GROUP]
      BlockDeviceMappings: &large_disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, DeleteOnTermination: true}}
  # Spot capacity comes and goes by type. Ray keeps asking for one type until it has max_workers of
  # it, so the limits are what spreads a large run over all four.
  actors:
    min_workers: 0
    max_workers: 25
    resources: {CPU: 16}
    node_config: &spot
      InstanceType: c7a.4xlarge
      ImageId: &image CHANGE_ME_IMAGE
      SecurityGroupIds: *groups
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 40, VolumeType: gp3, DeleteOnTermination: true}}
  actors-m7a:
    max_workers: 25
    resources: {CPU: 16}
    node_config: {<<: *spot, InstanceType: m7a.4xlarge}
  actors-r7a:
    max_workers: 25
    resources: {CPU: 16}
    node_config: {<<: *spot, InstanceType: r7a.4xlarge}
  actors-c7i:
    max_workers: 25
    resources: {CPU: 16}
    node_config: {<<: *spot, InstanceType: c7i.4xlarge}
  learners: # On demand. For several learners, raise both max_workers by learner.count - 1.
    max_workers: 0
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *gpu_image
      SecurityGroupIds: *groups
      BlockDeviceMappings: *large_disk
  replay: # On demand, and started only for an experiment with replay.resources: {replay: 1}
    min_workers: 0
    max_workers: 4
    resources: {CPU: 0, replay: 1}
    node_config:
      InstanceType: r7a.xlarge
      ImageId: *image
      SecurityGroupIds: *groups
      BlockDeviceMappings: *disk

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
