#!/bin/sh
# Start a sandbox cloud, place a stack, show a rejection, and clean up.
set -eu
cd "$(dirname "$0")/.."

sandbox_directory=$(mktemp -d)
trap 'heat-sched sandbox down --dir "$sandbox_directory"
    rm -rf "$sandbox_directory"' EXIT
trap 'exit 130' INT TERM
export PYTHONWARNINGS=ignore
# Disable python-blazarclient's commands: one has a broken entry point, which
# the openstack client reports on every run.
export OS_RESERVATIONS_API_VERSION=

print_heading() { printf '\n== %s\n' "$*"; }
set_user() {
    eval "$(heat-sched sandbox env --dir "$sandbox_directory" --user "$1")"
}

print_heading 'Starting a real OpenStack on loopback: 12 hosts, 4 racks, 2 zones'
heat-sched sandbox up --dir "$sandbox_directory" --quick \
    --base-port "${BASE_PORT:-15000}"

print_heading 'Creating templates/three-tier.yaml as the project member "demo"'
set_user demo
openstack stack create --wait --poll 2 -t templates/three-tier.yaml shop \
    -c stack_name -c stack_status

print_heading 'The placement, as the project member sees it'
openstack stack placement show shop

print_heading "The hosts in Nova, as the administrator sees them"
set_user admin
openstack server list --all-projects --long --sort-column Name \
    -c Name -c 'Availability Zone' -c Host

print_heading 'Requesting five databases in different racks'
set_user demo
if openstack stack create --wait --poll 2 -t templates/three-tier.yaml \
    --parameter db_count=5 too-big >/dev/null 2>&1; then
    echo 'The stack too-big should have been rejected.' >&2
    exit 1
fi
openstack stack show too-big -f value -c stack_status -c stack_status_reason
echo "Servers created for it: $(openstack server list --name too-big -f value | wc -l)"

print_heading 'Cleaning up'
openstack stack delete --yes --wait shop too-big >/dev/null
