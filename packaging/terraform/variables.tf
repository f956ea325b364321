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
  description = "The group's bounds, and how many stopped instances wait in its warm pool"
  type        = object({ min = number, max = number, warm = number })
  default     = { min = 1, max = 10, warm = 2 }
}
