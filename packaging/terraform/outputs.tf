output "group_name" {
  value = aws_autoscaling_group.node.name
}

output "role_arn" {
  description = "On EKS, give this an access entry of type EC2_LINUX"
  value       = aws_iam_role.node.arn
}

output "user_data" {
  description = "For `nodeboot check` and `nodeboot rehearse`"
  value       = local.user_data
  sensitive   = true
}
