#!/bin/bash
# What nodeboot does in the cloud-init row, written as tightly as a careful operator would.
set -euo pipefail

token=$(curl -fsS -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' @METADATA@/latest/api/token)
metadata() { curl -fsS -H "X-aws-ec2-metadata-token: $token" "@METADATA@/latest/$1"; }
name=$(metadata meta-data/local-hostname)
identity=$(metadata dynamic/instance-identity/document)
[[ $identity =~ \"instanceId\"[\ :]*\"([^\"]*) ]] && instance=${BASH_REMATCH[1]}
[[ $identity =~ \"availabilityZone\"[\ :]*\"([^\"]*) ]] && zone=${BASH_REMATCH[1]}

disks=(/dev/disk/by-id/nvme-*_vol0123456789abcdef0)
blkid -p "${disks[0]}" || mkfs.xfs -q -K "${disks[0]}"
systemctl stop containerd
mount "${disks[0]}" /mnt
cp -a /var/lib/containerd/. /mnt
umount /mnt
echo "UUID=$(blkid -p -s UUID -o value "${disks[0]}") /var/lib/containerd xfs nofail 0 0" >>/etc/fstab
mount "${disks[0]}" /var/lib/containerd

mkdir -p /etc/kubernetes/{pki,kubelet} /etc/systemd/system/kubelet.service.d
echo '@AUTHORITY@' >/etc/kubernetes/pki/ca.crt
cat >/etc/kubernetes/kubelet/config.yaml <<TEXT
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
cgroupDriver: systemd
clusterDNS: [10.100.0.10]
clusterDomain: cluster.local
providerID: aws:///$zone/$instance
rotateCertificates: true
TEXT
install -m600 /dev/stdin /etc/kubernetes/bootstrap-kubelet.conf <<TEXT
apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: /etc/kubernetes/pki/ca.crt}}]
contexts: [{name: c, context: {cluster: c, user: u}}]
current-context: c
users: [{name: u, user: {token: abcdef.0123456789abcdef}}]
TEXT
cat >/etc/systemd/system/kubelet.service.d/90-node.conf <<TEXT
[Unit]
Wants=containerd.service
After=containerd.service
[Service]
ExecStart=
ExecStart=/usr/bin/kubelet --config=/etc/kubernetes/kubelet/config.yaml --hostname-override=$name \\
  --kubeconfig=/var/lib/kubelet/kubeconfig --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf
TEXT
systemctl daemon-reload
systemctl start kubelet
