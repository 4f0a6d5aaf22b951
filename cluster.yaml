# Two nodes of four GPUs on AWS. Fill in ImageId, then from this folder: ray up cluster.yaml
# docs/clusters.md has the other forms.
cluster_name: unstyle
max_workers: 1

# `ray up` gives every node your token. Its firewall admits only SSH and the other nodes.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # one zone keeps the gradients' path short
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &gpu_node
      InstanceType: g6.12xlarge
      # Your region's Ubuntu 26.04 image, for Python 3.14, with an NVIDIA driver for CUDA 13.
      ImageId: ami-FILL-IN
      # Every node needs the shards' and the runs' bucket:
      # IamInstanceProfile: {Name: YOUR-PROFILE}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  worker:
    # unstyle counts the nodes that are up, so keep these two equal.
    min_workers: 1
    max_workers: 1
    resources: {}
    node_config: *gpu_node

file_mounts:
  ~/unstyle: .
rsync_exclude: ["**/.git"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv python3-dev g++
  - test -d ~/venv || (python3 -m venv ~/venv && echo 'source ~/venv/bin/activate' >> ~/.bashrc)
  - cd ~/unstyle && ~/venv/bin/pip install ".[s3]" boto3
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
