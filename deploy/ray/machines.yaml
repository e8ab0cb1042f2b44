# Your own Linux machines, on a private network. Each needs curl and rsync, and must accept the key,
# which is copied to the head so that it can reach the workers. Make one for this purpose alone.
cluster_name: troupe
auth_mode: token

provider:
  type: local
  head_ip: CHANGE_ME_HEAD # Such as 192.168.1.10; the learner runs here.
  worker_ips: [CHANGE_ME_WORKERS]
auth:
  ssh_user: CHANGE_ME_USER
  ssh_private_key: CHANGE_ME_KEY # Such as ~/.ssh/troupe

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
  # Ray's newer autoscaler counts the head as a worker, and would leave one machine out.
  - >-
    RAY_enable_autoscaler_v2=0
    bash ~/.troupe/bundle/troupe/deploy/node.sh head --autoscaling-config=$HOME/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - bash ~/.troupe/bundle/troupe/deploy/node.sh worker
