#cloud-config
# For an image that has containerd and the kubelet, and nodeboot not enabled or not installed.
# This run does the first boot, and enables nodeboot's units for the later ones.
write_files:
  - path: /etc/nodeboot/config.toml
    permissions: "0600"
    content: |
      [cluster]
      endpoint = "https://api.prod.example:6443"
      ca = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCmNtVndiR0ZqWlNCdFpRPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo="
      service-cidr = "10.100.0.0/16"
      bootstrap-token = "abcdef.0123456789abcdef"

      [kubelet]
      labels = { team = "search" }

runcmd:
  # cloud-init would otherwise go on past a command that failed.
  - set -e
  # Leave these two out if the image has the package.
  - [curl, --fail, --retry, "5", --output, /run/nodeboot.deb, "https://packages.example/nodeboot_amd64.deb"]
  - [dpkg, --install, /run/nodeboot.deb]
  - [nodeboot, run]
