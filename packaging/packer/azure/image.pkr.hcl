packer {
  required_plugins {
    azure = {
      source  = "github.com/hashicorp/azure"
      version = "~> 2.1"
    }
  }
}

variable "package" {
  description = "nodeboot's deb for amd64"
  type        = string
}

variable "resource_group" {
  description = "An existing one, which holds the gallery, and in which the image is built"
  type        = string
}

variable "gallery" {
  description = "An existing Compute Gallery"
  type        = string
}

variable "definition" {
  description = "An image definition in it, made as docs/azure.md shows"
  type        = string
  default     = "nodeboot-ubuntu"
}

variable "scripts" {
  description = "Your own, run as root. They must install containerd and the kubelet"
  type        = list(string)
  default     = []
}

locals {
  uploaded = "/tmp/${basename(var.package)}"
}

source "azure-arm" "node" {
  use_azure_cli_auth        = true
  build_resource_group_name = var.resource_group
  vm_size                   = "Standard_D2s_v5"

  os_type         = "Linux"
  image_publisher = "Canonical"
  image_offer     = "ubuntu-24_04-lts"
  image_sku       = "server"

  # A managed image could run neither with Trusted Launch nor on a size that has only NVMe.
  shared_image_gallery_destination {
    resource_group = var.resource_group
    gallery_name   = var.gallery
    image_name     = var.definition
    image_version  = formatdate("YYYY.MMDD.hhmmss", timestamp())
  }
}

build {
  sources = ["source.azure-arm.node"]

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

  # This removes the user, and the builder's custom data, which nodeboot would otherwise read.
  provisioner "shell" {
    inline     = ["sudo sh -c 'waagent -force -deprovision+user && sync'"]
    skip_clean = true
  }
}
