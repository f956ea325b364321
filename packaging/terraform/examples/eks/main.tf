# Self-managed nodes for an IPv4 EKS cluster that exists, in the region of your AWS profile.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

variable "cluster_name" {
  type = string
}

variable "image_id" {
  description = "An AMI from packaging/packer/aws, of the cluster's Kubernetes version"
  type        = string
}

variable "subnet_ids" {
  description = "With a route to the cluster, ECR, EC2 and Auto Scaling"
  type        = list(string)
}

variable "instance_type" {
  type    = string
  default = "m6i.large"
}

variable "size" {
  description = "By default one node, and no warm pool"
  type        = object({ min = number, max = number, warm = number })
  default     = { min = 1, max = 2, warm = 0 }
}

variable "taints" {
  description = "Such as canary:NoSchedule"
  type        = list(string)
  default     = []
}

data "aws_partition" "this" {}

data "aws_eks_cluster" "this" {
  name = var.cluster_name

  lifecycle {
    postcondition {
      condition     = self.access_config[0].authentication_mode != "CONFIG_MAP"
      error_message = "The cluster takes no access entries. Set its authentication mode to API_AND_CONFIG_MAP."
    }

    postcondition {
      condition     = self.kubernetes_network_config[0].ip_family == "ipv4"
      error_message = "An IPv6 cluster needs its own service range and network plugin policy in this file."
    }
  }
}

locals {
  cluster = data.aws_eks_cluster.this

  policies = [
    "AmazonEKSWorkerNodePolicy",
    "AmazonEC2ContainerRegistryPullOnly",
    # Leave this out if the VPC CNI has a role of its own.
    "AmazonEKS_CNI_Policy",
    # For a shell on the node. Nothing else needs it.
    "AmazonSSMManagedInstanceCore",
  ]
}

module "nodes" {
  source = "../.."

  name               = "${var.cluster_name}-nodeboot"
  image_id           = var.image_id
  instance_type      = var.instance_type
  size               = var.size
  subnet_ids         = var.subnet_ids
  security_group_ids = [local.cluster.vpc_config[0].cluster_security_group_id]
  tags               = { "kubernetes.io/cluster/${var.cluster_name}" = "owned" }

  policy_arns = [
    for name in local.policies : "arn:${data.aws_partition.this.partition}:iam::aws:policy/${name}"
  ]

  # With the whole cluster given, no node has to look it up.
  node_config = jsonencode({
    cluster = {
      name         = var.cluster_name
      endpoint     = local.cluster.endpoint
      ca           = local.cluster.certificate_authority[0].data
      service-cidr = local.cluster.kubernetes_network_config[0].service_ipv4_cidr
    }
    kubelet = { flavor = "eks", taints = var.taints }
  })
}

# This waits for the role alone. If it waited for the group, which waits for a Ready node, neither
# would ever be made.
resource "aws_eks_access_entry" "nodes" {
  cluster_name  = var.cluster_name
  principal_arn = module.nodes.role_arn
  type          = "EC2_LINUX"
}

output "group_name" {
  value = module.nodes.group_name
}

output "user_data" {
  value     = module.nodes.user_data
  sensitive = true
}
