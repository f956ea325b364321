data "aws_partition" "this" {}
data "aws_region" "this" {}
data "aws_caller_identity" "this" {}

locals {
  # By name, because the policy must exist before the group does.
  group_arn = join(":", [
    "arn", data.aws_partition.this.partition, "autoscaling", data.aws_region.this.region,
    data.aws_caller_identity.this.account_id, "autoScalingGroup:*:autoScalingGroupName/${var.name}",
  ])
}

resource "aws_iam_role" "node" {
  name = var.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_instance_profile" "node" {
  name = var.name
  role = aws_iam_role.node.name
}

data "aws_iam_policy_document" "hooks" {
  statement {
    actions   = ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"]
    resources = [local.group_arn]
  }

  # These let nodeboot tell why a hook is not open. They cannot be limited to a group.
  statement {
    actions   = ["autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks"]
    resources = ["*"]
  }
}

resource "aws_iam_role_policy" "hooks" {
  name   = "nodeboot-hooks"
  role   = aws_iam_role.node.name
  policy = data.aws_iam_policy_document.hooks.json
}

resource "aws_iam_role_policy_attachment" "node" {
  count      = length(var.policy_arns)
  role       = aws_iam_role.node.name
  policy_arn = var.policy_arns[count.index]
}
