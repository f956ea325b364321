# packaging/package defines `tree`, which holds the finished files, and `nodeboot_version`.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost
%global _binary_payload w9.gzdio
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: nodeboot
Version: %{nodeboot_version}
Release: 1
Summary: Takes a cloud virtual machine to a Ready Kubernetes node
License: Apache-2.0
AutoReqProv: no
Recommends: ca-certificates, e2fsprogs, systemd, xfsprogs
Suggests: lvm2, mdadm

%description
At boot on EC2, Azure or CCE, nodeboot prepares disks, sets up and starts the
kubelet, runs scripts and completes lifecycle hooks. When the cloud gives
notice, it drains the node.

Installing it starts nothing. Enable nodeboot.service to use it.

%install
cp -a "%{tree}/." "%{buildroot}"

%files
/usr/bin/nodeboot
/usr/lib/nodeboot
/usr/lib/systemd/system/*
/usr/share/nodeboot
/usr/share/bash-completion/completions/nodeboot
/usr/share/fish/vendor_completions.d/nodeboot.fish
/usr/share/zsh/site-functions/_nodeboot
%doc /usr/share/man/man1/*
%doc /usr/share/man/man5/*
%doc /usr/share/doc/nodeboot
%license /usr/share/licenses/nodeboot

%preun -p <lua>
-- In Lua, so that the package requires nothing. systemd's own triggers reload its units.
if tonumber(arg[2]) == 0 then
  os.execute("/usr/lib/nodeboot/before-removal")
end
