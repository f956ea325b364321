variable "name" {
  description = "Of the group, its launch template and its role"
  type        = string
}

variable "image_id" {
  description = "An AMI with nodeboot enabled"
  type        = string
}

variable "node_config" {
  description = "The cluster and the kubelet, in any format that nodeboot reads: TOML or a NodeConfig, say"
  type        = string
  sensitive   = true
}

variable "subnet_ids" {
  type = list(string)
}

variable "security_group_ids" {
  type = list(string)
}

variable "policy_arns" {
  description = "What the node needs for itself, such as EKS's worker and registry policies"
  type        = list(string)
  default     = []
}

variable "instance_type" {
  type    = string
  default = "m6i.large"
}

variable "size" {
  description = "The group's bounds, and how many stopped instances wait in its warm pool. With 0 it has none"
  type        = object({ min = number, max = number, warm = number })
  default     = { min = 1, max = 10, warm = 2 }
}

variable "tags" {
  description = "For the group, its instances and their volumes. EKS needs kubernetes.io/cluster/NAME = owned"
  type        = map(string)
  default     = {}
}

variable "launch_timeout" {
  description = "The seconds that an instance has from its launch to nodeboot's first heartbeat: by default 300, or 2400 on bare metal"
  type        = number
  default     = null

  validation {
    condition     = coalesce(var.launch_timeout, 30) >= 30 && coalesce(var.launch_timeout, 30) <= 7200
    error_message = "A hook's timeout is from 30 to 7200 seconds."
  }
}
