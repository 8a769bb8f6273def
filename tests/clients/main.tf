# As it would be written for the amphora provider, but for the flavor.
terraform {
  required_providers {
    openstack = { source = "registry.terraform.io/hashicorp/openstack" }
  }
}

variable "flavor" { type = string }
variable "subnet" { type = string }
variable "members" { type = map(string) }

provider "openstack" {
  cloud       = "demo"
  use_octavia = true
}

resource "openstack_lb_loadbalancer_v2" "lb" {
  name          = "tofu"
  vip_subnet_id = var.subnet
  flavor_id     = var.flavor
}

resource "openstack_lb_listener_v2" "https" {
  loadbalancer_id = openstack_lb_loadbalancer_v2.lb.id
  protocol        = "HTTPS"
  protocol_port   = 443
  allowed_cidrs   = ["0.0.0.0/0"]
}

resource "openstack_lb_pool_v2" "web" {
  listener_id = openstack_lb_listener_v2.https.id
  protocol    = "HTTPS"
  lb_method   = "ROUND_ROBIN"
}

resource "openstack_lb_member_v2" "web" {
  for_each      = var.members
  pool_id       = openstack_lb_pool_v2.web.id
  address       = each.value
  protocol_port = 8080
  weight        = 10
}

resource "openstack_lb_monitor_v2" "web" {
  pool_id     = openstack_lb_pool_v2.web.id
  type        = "TCP"
  delay       = 2
  timeout     = 1
  max_retries = 1
}

output "vip" { value = openstack_lb_loadbalancer_v2.lb.vip_address }
