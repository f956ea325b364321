terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

locals {
  runtime_device = "/dev/xvdb"

  # No heartbeat comes before the machine has booted, and bare metal can take tens of minutes.
  launch_timeout = coalesce(var.launch_timeout, length(regexall("\\.metal", var.instance_type)) > 0 ? 2400 : 300)

  has_warm_pool = var.size.warm > 0

  # One list serves the group and nodeboot, so that they cannot disagree.
  hooks = [
    { name = "node-ready", on = "launch", seconds = local.launch_timeout, transition = "LAUNCHING", default = "ABANDON" },
    { name = "node-drain", on = "terminate", seconds = 300, transition = "TERMINATING", default = "CONTINUE" },
  ]

  group_config = jsonencode({
    metadata = { tokens = "required" }
    volumes  = [{ device = local.runtime_device, mount = "/var/lib/containerd" }]
    lifecycle = {
      group     = var.name
      warm-pool = local.has_warm_pool
      hooks = [
        for hook in local.hooks : { name = hook.name, on = hook.on, heartbeat-timeout = "${hook.seconds}s" }
      ]
    }
  })

  user_data = <<-MIME
    MIME-Version: 1.0
    Content-Type: multipart/mixed; boundary="nodeboot-part"

    --nodeboot-part
    Content-Type: application/x-nodeboot

    ${var.node_config}
    --nodeboot-part
    Content-Type: application/x-nodeboot

    ${local.group_config}
    --nodeboot-part--
  MIME
}

resource "aws_launch_template" "node" {
  name                   = var.name
  image_id               = var.image_id
  instance_type          = var.instance_type
  vpc_security_group_ids = var.security_group_ids
  user_data              = base64encode(local.user_data)

  iam_instance_profile {
    arn = aws_iam_instance_profile.node.arn
  }

  # One hop keeps pods that are not on the host's network from the user data and the role.
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = local.runtime_device

    ebs {
      volume_type           = "gp3"
      volume_size           = 100
      encrypted             = true
      delete_on_termination = true
    }
  }

  dynamic "tag_specifications" {
    for_each = length(var.tags) > 0 ? ["instance", "volume"] : []

    content {
      resource_type = tag_specifications.value
      tags          = var.tags
    }
  }
}

resource "aws_autoscaling_group" "node" {
  name                = var.name
  vpc_zone_identifier = var.subnet_ids
  min_size            = var.size.min
  max_size            = var.size.max

  # An instance counts once its Node is Ready, for which nodeboot waits 15 minutes.
  wait_for_capacity_timeout = "${local.launch_timeout + 900}s"

  launch_template {
    id      = aws_launch_template.node.id
    version = aws_launch_template.node.latest_version
  }

  # Hooks that are resources of their own would come too late for the first instances.
  dynamic "initial_lifecycle_hook" {
    for_each = local.hooks
    iterator = hook

    content {
      name                 = hook.value.name
      lifecycle_transition = "autoscaling:EC2_INSTANCE_${hook.value.transition}"
      heartbeat_timeout    = hook.value.seconds
      default_result       = hook.value.default
    }
  }

  dynamic "warm_pool" {
    for_each = local.has_warm_pool ? [var.size.warm] : []

    content {
      pool_state                  = "Stopped"
      min_size                    = warm_pool.value
      max_group_prepared_capacity = warm_pool.value
    }
  }

  dynamic "tag" {
    for_each = var.tags

    content {
      key                 = tag.key
      value               = tag.value
      propagate_at_launch = true
    }
  }

  depends_on = [aws_iam_role_policy.hooks, aws_iam_role_policy_attachment.node]
}
