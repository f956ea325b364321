packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "package" {
  description = "nodeboot's rpm for the eks base, and its deb for the others"
  type        = string
}

variable "region" {
  type = string
}

variable "base" {
  description = "eks (Amazon Linux 2023, with nodeboot in nodeadm's place), debian or ubuntu"
  type        = string
  default     = "eks"
}

variable "architecture" {
  description = "x86_64 or arm64"
  type        = string
  default     = "x86_64"
}

variable "kubernetes_version" {
  description = "Of the eks base"
  type        = string
  default     = "1.34"
}

variable "scripts" {
  description = "Your own, run as root. On debian and ubuntu they must install containerd and the kubelet"
  type        = list(string)
  default     = []
}

locals {
  debian_architecture = var.architecture == "arm64" ? "arm64" : "amd64"
  bases = {
    eks = {
      name  = "amazon-eks-node-al2023-${var.architecture}-standard-${var.kubernetes_version}-v*"
      owner = "amazon"
      user  = "ec2-user"
    }
    debian = {
      name  = "debian-12-${local.debian_architecture}-*"
      owner = "136693071363"
      user  = "admin"
    }
    ubuntu = {
      name  = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-${local.debian_architecture}-server-*"
      owner = "099720109477"
      user  = "ubuntu"
    }
  }
  base     = local.bases[var.base]
  uploaded = "/tmp/${basename(var.package)}"
}

source "amazon-ebs" "node" {
  region        = var.region
  ami_name      = "nodeboot-${var.base}-${var.architecture}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  instance_type = var.architecture == "arm64" ? "t4g.small" : "t3.small"
  imds_support  = "v2.0"

  ssh_username              = local.base.user
  temporary_key_pair_type   = "ed25519"
  ssh_clear_authorized_keys = true

  source_ami_filter {
    filters     = { name = local.base.name }
    owners      = [local.base.owner]
    most_recent = true
  }
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "file" {
    source      = var.package
    destination = local.uploaded
  }

  provisioner "shell" {
    script          = "${path.root}/../install.sh"
    execute_command = "sudo sh '{{ .Path }}' '${local.uploaded}' && rm '${local.uploaded}'"
  }

  provisioner "shell" {
    scripts         = concat(var.scripts, ["${path.root}/../seal.sh"])
    execute_command = "chmod +x '{{ .Path }}' && sudo '{{ .Path }}'"
  }
}
