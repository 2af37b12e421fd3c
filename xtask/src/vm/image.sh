#!/bin/sh
# Builds a Debian guest with systemd: `image.sh SUITE APT_SOURCE DIRECTORY`, as root.
# It leaves `vmlinuz` and `disk` in DIRECTORY. At boot the guest unpacks /checks.tar and runs its main.py,
# which has to power it off.
set -eu
suite=$1 source=$2 out=$3
root=$(mktemp -d /var/tmp/pinfold-guest.XXXXXX)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# The cloud kernel has NVMe and ext4 built in, so it boots with no initrd and no modules, and need not be installed.
mmdebstrap --quiet --variant=apt \
    --include=systemd,systemd-sysv,dbus,bubblewrap,passwd,sudo,python3,curl,git,socat \
    --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --chrooted-customize-hook='cd /tmp &&
        apt-get -qq -o APT::Sandbox::User=root download \
            $(apt-cache depends linux-image-cloud-amd64 | sed -n "s/.*Depends: //p") &&
        dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards "./boot/vmlinuz-*" >/vmlinuz' \
    "$suite" "$root" "deb $source $suite main"
mv "$root/vmlinuz" "$out/vmlinuz"

echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
cat >"$root/etc/systemd/system/checks.service" <<'UNIT'
[Unit]
After=multi-user.target
FailureAction=poweroff-force

[Service]
ExecStartPre=tar -xf /checks.tar -C /opt
ExecStart=python3 -u /opt/checks/main.py
StandardOutput=tty
TTYPath=/dev/ttyS1
UNIT
mkdir -p "$root/etc/systemd/system/graphical.target.wants"
ln -s ../checks.service "$root/etc/systemd/system/graphical.target.wants/"
# Under emulation these would take time from the checks. With no udev, a getty would wait for its device.
for unit in getty.target apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_reap.service \
    ldconfig.service modprobe@.service serial-getty@.service; do
    ln -sf /dev/null "$root/etc/systemd/system/$unit"
done

truncate -s 2G "$out/disk"
PATH=$PATH:/usr/sbin mke2fs -q -t ext4 -d "$root" "$out/disk"
chown --reference="$out" "$out/vmlinuz" "$out/disk"
