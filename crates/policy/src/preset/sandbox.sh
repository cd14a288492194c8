#!/bin/sh
# Usage: sandbox.sh PROGRAMS SCRATCH, as root in new mount, network and process namespaces.
# Runs each SCRATCH/lines/N under strace, into SCRATCH/traces/N. The programs take themselves for root, have no rights,
# and reach no network and no daemon's socket.
set -eu
if [ $# = 2 ]; then
    mount -t overlay overlay -o "lowerdir=$1/usr:/usr" /usr
    mount -t overlay overlay -o "lowerdir=/etc:$1/etc" /etc
    cp "$0" "$2/sandbox.sh"
    chown -R 65534:65534 "$2"
    mount --bind "$2" /srv
    for place in /run /tmp /var/tmp; do
        mount -t tmpfs none "$place"
    done
    exec env -i HOME=/srv/home PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 \
        setpriv --reuid 65534 --regid 65534 --clear-groups unshare --map-root-user sh /srv/sandbox.sh
fi

mkdir -p /srv/home /srv/traces /srv/work/d
cd /srv/work
printf 'a b\n1 2\n' >f
printf '#!/bin/sh\ntouch m\n' >x
chmod +x x
gzip -k f
tar -cf f.tar f
gzip -c f.tar >f.tgz
# Names that a glob may bring up.
# shellcheck disable=SC2016 # a name, not a substitution
for name in -delete --output=m ';touch m;' 'a -om' 'a -o -v a[$(touch m)]' "$(printf 'b\n-om')"; do
    : >"d/$name"
done
git init -q
git add f
git -c user.name=a -c user.email=a@example.com commit -q -m a
echo changed >>f

calls=%file,sethostname,setdomainname,clock_settime,settimeofday,init_module,finit_module,delete_module,reboot
for line in /srv/lines/*; do
    read -r shell <"$line"
    # shellcheck disable=SC2086 # BusyBox's shell is two words
    timeout -s KILL 3 strace -f -qq -y --seccomp-bpf -s 200 -e "trace=$calls" -o "/srv/traces/${line##*/}" \
        $shell -c "$(tail -n +2 "$line")" </dev/null >/dev/null 2>&1 || :
done
