# Turns a fresh Debian into the lab's guest. It runs in a chroot of that system.

mktirfs -o /boot/initramfs -m no -M no --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$(ls /lib/modules)"

cat >/etc/systemd/system/lab.service <<'UNIT'
[Unit]
Description=The lab's way into this guest
DefaultDependencies=no
[Service]
ExecStartPre=mount -r /dev/vdb /usr/local/bin
ExecStart=/usr/local/bin/guestlink serve
StandardOutput=journal+console
TasksMax=infinity
LimitNOFILE=1048576
[Install]
WantedBy=multi-user.target
UNIT

# Emulation makes every process dear, so only what a node needs starts by itself.
rm -rf /etc/systemd/system/*.target.wants /etc/hostname /etc/resolv.conf
systemctl enable lab.service
systemctl mask getty.target serial-getty@.service systemd-logind.service timers.target \
  systemd-udev-trigger.service systemd-journal-flush.service systemd-random-seed.service \
  systemd-update-utmp.service systemd-update-utmp-runlevel.service systemd-binfmt.service \
  modprobe@.service ldconfig.service systemd-sysusers.service systemd-journal-catalog-update.service
mkdir -p /etc/systemd/system-generators
for generator in /lib/systemd/system-generators/*; do
  ln -s /dev/null "/etc/systemd/system-generators/${generator##*/}"
done
rm -rf /var/log/journal /usr/share/doc /usr/share/locale /usr/share/man
systemd-machine-id-setup

# On so slow a machine, the kubelet and the runtime would starve every pod.
mkdir /etc/systemd/system/system.slice.d
printf '[Slice]\nCPUWeight=10\n' >/etc/systemd/system/system.slice.d/weight.conf
