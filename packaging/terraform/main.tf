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

  # One list serves the group and nodeboot, so that they cannot disagree.
  hooks = [
    { name = "node-ready", on = "launch", seconds = 300, transition = "LAUNCHING", default = "ABANDON" },
    { name = "node-drain", on = "terminate", seconds = 300, transition = "TERMINATING", default = "CONTINUE" },
  ]

  group_config = jsonencode({
    metadata = { tokens = "required" }
    volumes  = [{ device = local.runtime_device, mount = "/var/lib/containerd" }]
    lifecycle = {
      group     = var.name
      warm-pool = true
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
}

resource "aws_autoscaling_group" "node" {
  name                = var.name
  vpc_zone_identifier = var.subnet_ids
  min_size            = var.size.min
  max_size            = var.size.max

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

  warm_pool {
    pool_state                  = "Stopped"
    min_size                    = var.size.warm
    max_group_prepared_capacity = var.size.warm
  }

  depends_on = [aws_iam_role_policy.hooks, aws_iam_role_policy_attachment.node]
}
