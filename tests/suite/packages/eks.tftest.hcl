mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }

  mock_data "aws_iam_policy_document" {
    defaults = { json = "{}" }
  }

  mock_data "aws_eks_cluster" {
    defaults = {
      endpoint              = "https://prod.invalid"
      access_config         = [{ authentication_mode = "API", bootstrap_cluster_creator_admin_permissions = false }]
      certificate_authority = [{ data = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCkFBQUEKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=" }]
      vpc_config = [{
        cluster_security_group_id = "sg-1"
        endpoint_private_access   = true
        endpoint_public_access    = false
        public_access_cidrs       = []
        security_group_ids        = []
        subnet_ids                = []
        vpc_id                    = "vpc-1"
      }]
      kubernetes_network_config = [{
        ip_family              = "ipv4"
        service_ipv4_cidr      = "172.20.0.0/16"
        service_ipv6_cidr      = ""
        elastic_load_balancing = []
      }]
    }
  }

  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/nodes" }
  }

  mock_resource "aws_iam_instance_profile" {
    defaults = { arn = "arn:aws:iam::111122223333:instance-profile/nodes" }
  }

  mock_resource "aws_launch_template" {
    defaults = { id = "lt-0123456789abcdef0" }
  }
}

variables {
  cluster_name = "prod"
  image_id     = "ami-0aa11bb22cc33dd44"
  subnet_ids   = ["subnet-1"]
  taints       = ["canary:NoSchedule"]
}

run "virtual" {
  command = plan
}

run "metal" {
  command = plan

  variables {
    instance_type = "m7i.metal-24xl"
    size          = { min = 1, max = 2, warm = 1 }
  }
}
