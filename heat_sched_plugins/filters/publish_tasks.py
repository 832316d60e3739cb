"""The list of what Nova's scheduler publishes to the heat-sched database."""

from heat_sched_plugins.filters import layout_publisher, nova_nodes, nova_rules
from heat_sched_plugins.filters.publisher import Publisher, PublishTask

PUBLISHER = Publisher(
    [
        PublishTask(nova_rules.publish_rules, interval=5),
        PublishTask(nova_nodes.publish_nodes, interval=60),
        PublishTask(
            layout_publisher.reply_to_requests,
            layout_publisher.POLL_INTERVAL,
            min_retry_interval=5,
        ),
    ]
)
