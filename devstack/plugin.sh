#!/bin/bash
# The steps of docs/install.rst, for DevStack.

function heat_sched_tool {
    echo "$(get_python_exec_prefix)/heat-sched"
}

# heat_sched_append FILE SECTION OPTION DEFAULT ITEM
function heat_sched_append {
    local items
    items=$(iniget "$1" "$2" "$3")
    iniset "$1" "$2" "$3" "${items:-$4},$5"
}

function heat_sched_set_database {
    iniset "$1" heat_sched_database connection \
        "$(database_connection_url "$HEAT_SCHED_DATABASE")"
}

function heat_sched_configure_heat {
    heat_sched_set_database "$HEAT_CONF"
    heat_sched_append "$HEAT_CONF" DEFAULT plugin_dirs /usr/local/lib/heat \
        "$HEAT_SCHED_DIR/heat_sched_plugins/resources/plugin_dir"
    iniset "$HEAT_CONF" heat_sched levels "$HEAT_SCHED_LEVELS"
}

function heat_sched_configure_nova {
    local available heat_user policy_dir
    heat_sched_set_database "$NOVA_CONF"
    available=$(iniget_multiline "$NOVA_CONF" filter_scheduler available_filters)
    iniset_multiline "$NOVA_CONF" filter_scheduler available_filters \
        "${available:-nova.scheduler.filters.all_filters}" \
        heat_sched_plugins.filters.nova.PlacementTicketFilter
    heat_sched_append "$NOVA_CONF" filter_scheduler enabled_filters \
        "$NOVA_FILTERS" PlacementTicketFilter
    iniset "$NOVA_CONF" keystone_authtoken service_token_roles service
    iniset "$NOVA_CONF" keystone_authtoken service_token_roles_required True

    heat_user=$(openstack --os-cloud devstack-system-admin user show heat \
        --domain "$SERVICE_DOMAIN_NAME" -f value -c id)
    policy_dir=$(dirname "$NOVA_CONF")/policy.d
    mkdir -p "$policy_dir"
    printf '"%s": "%s"\n' compute:servers:create:requested_destination \
        "rule:context_is_admin or service_user_id:$heat_user" \
        >"$policy_dir/heat-sched.yaml"
}

function heat_sched_configure_cinder {
    heat_sched_set_database "$CINDER_CONF"
    heat_sched_append "$CINDER_CONF" DEFAULT scheduler_default_filters \
        AvailabilityZoneFilter,CapacityFilter,CapabilitiesFilter \
        PlacementTicketFilter
}

case "$1 ${2:-}" in
"stack install")
    echo_summary "Installing heat-sched-plugins"
    setup_develop "$HEAT_SCHED_DIR"
    ;;
"stack post-config")
    echo_summary "Configuring heat-sched-plugins"
    heat_sched_configure_heat
    heat_sched_configure_nova
    if is_service_enabled c-sch; then
        heat_sched_configure_cinder
    fi
    # Before Nova's scheduler starts, which reads the database.
    recreate_database "$HEAT_SCHED_DATABASE"
    "$(heat_sched_tool)" db sync --config-file "$HEAT_CONF"
    ;;
"stack extra")
    run_process heat-sched-reconcile "$(heat_sched_tool) reconcile \
--config-file $HEAT_CONF --every $HEAT_SCHED_RECONCILE_SECONDS"
    ;;
unstack*)
    stop_process heat-sched-reconcile
    ;;
clean*)
    rm -f "$(dirname "$NOVA_CONF")/policy.d/heat-sched.yaml"
    ;;
esac
